"""Staying with one run until it ends, needs something from outside, or the user stops us."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.progress import progress_for
from ripresa.cli.situation import Situation, situation_of
from ripresa.cli.stopping import TICK_SECONDS, Stop
from ripresa.cli.views import needs, runs
from ripresa.protocol.errors import RipresaError, Unreachable
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.operations import OPERATIONS
from ripresa.util import loops

if TYPE_CHECKING:
    from ripresa import Client, Run, RunInfo

T = TypeVar("T")
Begin: TypeAlias = Callable[["Client"], Awaitable["Run"]]


def drive(invocation: Invocation, client: "Client", begin: Begin) -> int:
    """Drive the run that `begin` gives, show how it went, and give the exit code."""
    situation, signal = follow(invocation, client, begin)
    info = situation.info
    if invocation.json:
        invocation.out.write_json(info)
    elif signal:
        invocation.err.write(runs.interruption(info, invocation.command_line))
    else:
        invocation.err.write(runs.outcome(situation, invocation.command_line))
        if info.status == "completed":
            invocation.out.write_json(info.result)
    return exits.of_signal(signal) if signal else exits.of_status(info.status)


def follow(invocation: Invocation, client: "Client", begin: Begin) -> tuple[Situation, int]:
    """Drive the run, and give where it was left. Also give the signal that stopped us, or 0."""
    with Stop(invocation, client) as stop:
        info = loops.run(_follow(invocation, client, begin, stop))
    if info.status == "completed":
        return Situation(info), 0
    # Steps may have finished as the runtime closed, and the run with them.
    with invocation.client() as reader:
        info = reader.get(info.id).info()
        goes_on = invocation.is_remote and info.status not in (*FINISHED, "halted")
        return situation_of(reader, info), stop.signal if goes_on or needs.is_resumable(info) else 0


async def can_drive(client: "Client", run: "Run") -> bool:
    """Whether this process has all that the run may call. With less, it would only delay it."""
    from ripresa import Runtime
    from ripresa.client.checking import UNKNOWN_CODES
    from ripresa.protocol.checkpoints import builtin_handler

    if not isinstance(client, Runtime):
        return False
    app, source = client.app, await run.source()
    if source is None:
        return (await run.info()).workflow in app.capabilities
    manifest = (await client.compile(source)).manifest
    if not (app.handlers or app.workflows) and (
        manifest.capabilities or manifest.entities or manifest.workflows
    ):
        return False  # Workflows count too, since a child may call what its parent does not.
    hosted = (op for op in manifest.operations if OPERATIONS[op].hosted)
    if any(builtin_handler(op) not in app.handlers for op in hosted):
        return False
    found = await client.check(source) if app.handlers or app.workflows else ()
    return not any(each.code in UNKNOWN_CODES and each.severity == "error" for each in found)


@asynccontextmanager
async def meanwhile(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _follow(invocation: Invocation, client: "Client", begin: Begin, stop: Stop) -> "RunInfo":
    async with client:
        since = time.time()  # This is taken first, since a server starts the run at once.
        run = await begin(client)
        try:
            return await _stay_with(invocation, run, since, stop)
        except RipresaError as error:
            # The run goes on without us, and the user may not know its id yet.
            if invocation.is_remote or isinstance(error, Unreachable):
                error.args = (f"{error}\n{_how_to_resume(invocation, run)}",)
            raise


async def _stay_with(invocation: Invocation, run: "Run", since: float, stop: Stop) -> "RunInfo":
    info = None
    async with meanwhile(run.drive()) as driving:
        with progress_for(invocation, since) as progress:
            while True:
                is_over = driving.done()
                # `drive` waits through an outage, and raises if it lasts too long.
                with suppress(Unreachable):
                    info = await progress.look_at(run)
                    if needs.is_resumable(info):
                        stop.advice = _how_to_resume(invocation, run)
                if is_over:
                    return driving.result()
                if stop.signal and info is not None:
                    break
                await asyncio.wait([driving], timeout=TICK_SECONDS)
    if not invocation.is_remote:
        stop.announce()
    return info


def _how_to_resume(invocation: Invocation, run: "Run") -> str:
    return f"go on with: {invocation.command_line('resume', run.id)}"
