"""The command that serves a store over HTTP."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import replace

from ripresa.cli import exits
from ripresa.cli.commands.worker import Only, skip_unattended_breakpoints
from ripresa.cli.inputs import duration_seconds
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.logs import LogFormat, use_log_format
from ripresa.cli.parameters import Option
from ripresa.cli.stopping import TICK_SECONDS, Grace, Stop
from ripresa.cli.views.layout import advice, done
from ripresa.util import loops

if TYPE_CHECKING:
    from ripresa import Runtime

_FIRST_TOKEN = "operator"


def serve(
    invocation: Invocation,
    host: Annotated[str | None, Option("ADDRESS", "Where to listen. Default: 127.0.0.1.")] = None,
    port: Annotated[
        int | None,
        Option("N", "Default: 7477. With 0, any free one.", bounds=(0, 65535)),
    ] = None,
    only: Only = None,
    grace: Grace = "5s",
    log_format: LogFormat = "text",
) -> int:
    """Run a worker, with the HTTP API and the console, until stopped."""
    from ripresa.protocol.errors import needs_extra
    from ripresa.telemetry.metrics import Metrics

    use_log_format(invocation, log_format)
    skip_unattended_breakpoints()
    with needs_extra("server", "`ripresa serve`"):
        import uvloop

        from ripresa.server.listening import listening

    given = {"host": host, "port": port}
    settings = replace(
        invocation.config.server, **{k: v for k, v in given.items() if v is not None}
    )
    grace_seconds = duration_seconds(grace, "--grace")
    runtime = invocation.runtime(
        invocation.app, serve=True, only=only, grace=grace_seconds, metrics=Metrics()
    )
    for warning in runtime.unmatched("server.expose", settings.expose):
        invocation.remark(warning)

    async def until_stopped() -> None:
        async with runtime, listening(runtime, settings) as url:
            _announce(invocation, url, await _first_token(runtime))
            if settings.host not in ("127.0.0.1", "::1", "localhost"):
                invocation.remark("tokens travel in the clear; put a proxy with TLS in front")
            while not stop.signal:
                await asyncio.sleep(TICK_SECONDS)
                runtime.raise_if_fenced()
            stop.announce()

    with Stop(invocation, runtime) as stop:
        loops.run(until_stopped(), uvloop.new_event_loop)
    invocation.err.write([done("stopped; unfinished runs stay in the store")])
    return exits.DONE


async def _first_token(runtime: "Runtime") -> str | None:
    from ripresa.client.tokens import SCOPES

    tokens = runtime.tokens
    return None if await tokens.list() else (await tokens.create(_FIRST_TOKEN, SCOPES))[1]


def _announce(invocation: Invocation, url: str, token: str | None) -> None:
    lines = [done(f"serving {invocation.shown_store} at {url}")]
    if token:
        lines += [
            ["a token with every scope, shown only now: ", (token, "bold")],
            [f"the console, signed in: {url}/#token={token}"],
        ]
    else:
        from ripresa.client.tokens import SCOPES

        create = invocation.command_line("token", "create", "NAME", "--scope", ",".join(SCOPES))
        lines += [
            advice("for a new token with every scope", create),
            [f"the console, which asks for a token: {url}/"],
        ]
    invocation.print({"url": url, "store": invocation.shown_store, "token": token}, lines)
    if invocation.app is None:
        invocation.remark(f"with no app, it serves no capability; {HOW_TO_GIVE_AN_APP}")
