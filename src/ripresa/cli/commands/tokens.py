"""Commands about the tokens of the HTTP API. They work on the store, never through a server."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec.structs import asdict

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.terminal import Line
from ripresa.cli.views.layout import done
from ripresa.protocol.errors import Refused
from ripresa.protocol.policy import Policy

if TYPE_CHECKING:
    from ripresa.client.tokens import Token
    from ripresa.runtime.tokens import Tokens

T = TypeVar("T")

Name = Annotated[str, Argument("NAME", "Approvals are recorded under it.")]
_SCOPE_HELP = (
    "read, run, signal, others, publish, approve, delete or admin. Repeat it, or use commas."
)
_POLICY_HELP = "A TOML file whose [policy] narrows all that the token starts."


def create_token(
    invocation: Invocation,
    name: Name,
    scope: Annotated[list[str], Option("SCOPE", _SCOPE_HELP)],
    policy: Annotated[Path | None, Option("FILE", _POLICY_HELP)] = None,
) -> int:
    """Make a token, and print its secret, which is not kept."""
    scopes = [each.strip() for given in scope for each in given.split(",")]
    narrower = None if policy is None else _policy_in(policy)
    token, secret = _with_tokens(invocation, lambda tokens: tokens.create(name, scopes, narrower))
    invocation.print(asdict(token) | {"token": secret}, [[secret]])
    invocation.remark(f"{name} may {', '.join(token.scopes)}; its secret is shown only now")
    return exits.DONE


def list_tokens(invocation: Invocation) -> int:
    """List tokens, with their scopes."""
    found = _with_tokens(invocation, lambda tokens: tokens.list()) if invocation.has_store else []
    invocation.print_list(found, _listing, "tokens")
    return exits.DONE


def revoke_token(invocation: Invocation, name: Name) -> int:
    """Revoke a token, at once and for every server. Runs that it started go on."""
    invocation.require_store(f"there is no token {name!r:.80}")
    _with_tokens(invocation, lambda tokens: tokens.revoke(name))
    invocation.print({"name": name}, [done(f"revoked the token {name}")])
    return exits.DONE


def _with_tokens(invocation: Invocation, work: Callable[["Tokens"], Awaitable[T]]) -> T:
    async def do() -> T:
        async with invocation.runtime() as runtime:
            return await work(runtime.tokens)

    return asyncio.run(do())


def _policy_in(file: Path) -> Policy:
    from ripresa.app.config import read_config

    policy = read_config(file).policy
    if policy == Policy():
        raise Refused(f"{file} has no [policy], or one that narrows nothing")
    return policy


def _listing(tokens: "list[Token]") -> list[Line]:
    width = max((len(each.name) for each in tokens), default=0) + 2
    return [
        [
            (each.name.ljust(width), "bold"),
            ", ".join(each.scopes),
            ("" if each.policy == Policy() else "  with a policy", "dim"),
        ]
        for each in tokens
    ]
