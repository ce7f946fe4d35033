"""Which runs a token may act on. A child run has the same owner as its parent."""

from ripresa.client.run import Run
from ripresa.client.tokens import Token
from ripresa.protocol.errors import Forbidden, NotFound
from ripresa.runtime.runtime import Runtime
from ripresa.server import access
from ripresa.server.journals import beginning_of

MCP_OWNER = "mcp"
MCP_IDS = "mcp:"


async def run_to_act_on(runtime: Runtime, token: Token, id: str) -> Run:
    """Refuse a run that is not the token's own, unless it may act on any.

    A token without `read` gets the same answer for another's run as for one that does not exist.
    """
    if access.may_act_on_any_run(token):
        return await runtime.get(id)
    started = await beginning_of(runtime, id)
    if started and started.owner == access.owner(token):
        return await runtime.get(id)
    reason = f"the token {token.name!r} started no run {id}, and does not have the scope 'others'"
    raise Forbidden(reason) if started and "read" in token.scopes else NotFound(reason)
