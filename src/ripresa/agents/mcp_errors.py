"""What a failed request to an MCP server means: its error type, and whether the server acted."""

from contextlib import suppress
from http import HTTPStatus

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import PARSE_ERROR
from pydantic import ValidationError

from ripresa.agents.mcp_transports import HttpFailure
from ripresa.protocol.errors import Refused
from ripresa.worker.handlers.base import CapabilityError, OutcomeInDoubt, RetryAfter

_LONGEST_PAUSE_SECONDS = 3600.0
_TYPES = {401: "McpUnauthorized", 403: "McpForbidden", 429: "McpRateLimited"}
_NO_ENDPOINT = "`url` must be an endpoint of streamable HTTP, and not of the older HTTP+SSE"
_ADVICE = {
    401: "it needs a valid token, in the variable that `token_env` names",
    403: "its token may lack a permission",
    404: _NO_ENDPOINT,
    405: _NO_ENDPOINT,
}
# The SDK makes these up when it cannot read an answer. Only their words tell them from a server's.
_UNREAD = ("SSE stream failed", "Unexpected content type", "server answered a request with 202")


def is_expired_session(error: BaseException) -> bool:
    """The server has forgotten the session, as after a restart, and so has not acted."""
    cause = error.__cause__
    return isinstance(error, SessionNotFoundError) or (
        isinstance(cause, HttpFailure) and cause.is_expired_session
    )


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def of_call(server: str, error: MCPError | ValidationError) -> CapabilityError:
    """The error of a request that may have reached a tool. `server` starts its message."""
    cause = error.__cause__
    if is_expired_session(error):
        return CapabilityError(f"{server} lost a new session at once", type="McpUnavailable")
    if isinstance(cause, HttpFailure):
        return _of_status(server, cause, may_act=True)
    if _was_not_sent(cause):
        return CapabilityError(
            f"{server} cannot be reached: {reason(error)}", type="McpUnavailable"
        )
    if isinstance(error, ConnectionClosedError):
        message = f"{server} did not answer, and may have acted: {reason(error)}"
        return OutcomeInDoubt(message, type="McpUnavailable")
    if isinstance(error, ValidationError) or _is_unread(error):
        message = f"{server} gave an answer that is not valid, and may have acted: {reason(error)}"
        return OutcomeInDoubt(message, type="McpError")
    data = {"code": error.code, "data": error.data}
    return CapabilityError(error.message, type="McpError", data=data)


def of_setup(what: str, error: BaseException) -> CapabilityError:
    """The error of connecting or of listing tools, when no tool can have acted."""
    error = innermost(error)
    if isinstance(error.__cause__, HttpFailure):
        return _of_status(f"{what}: it", error.__cause__, may_act=False)
    return CapabilityError(f"{what}: {reason(error)}", type="McpUnavailable")


def _of_status(server: str, failure: HttpFailure, *, may_act: bool) -> CapabilityError:
    status, pause = failure.status, _pause_asked(failure)
    kind = _TYPES.get(status, "McpUnavailable" if status >= 500 else "McpError")
    # A proxy also answers 503 when it loses the server in mid-call, but then names no pause.
    in_doubt = may_act and status >= 500 and pause is None
    message = f"{server} answered HTTP {status}"
    with suppress(ValueError):
        message += f" {HTTPStatus(status).phrase}"
    message += ", and may have acted" if in_doubt else ""
    message += "" if pause is None else f", and asked for a pause of {pause:.0f} s"
    message += f"; {_ADVICE[status]}" if status in _ADVICE else ""
    message += f" ({failure.detail})" if failure.detail else ""
    data = {"status": status, "retry_after": pause}
    if pause is not None and pause <= _LONGEST_PAUSE_SECONDS:
        return RetryAfter(pause, message, type=kind, data=data)
    return (OutcomeInDoubt if in_doubt else CapabilityError)(message, type=kind, data=data)


def _pause_asked(failure: HttpFailure) -> float | None:
    if failure.status in (429, 503) and failure.retry_after:
        with suppress(Refused):
            return RetryAfter(failure.retry_after).seconds
    return None


def _was_not_sent(cause: BaseException | None) -> bool:
    """A GET that cannot connect was to resume the answer to a call that the server already has."""
    unconnected = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
    return unconnected and isinstance(cause, httpx2.RequestError) and cause.request.method == "POST"


def _is_unread(error: MCPError) -> bool:
    return error.code == PARSE_ERROR or error.message.startswith(_UNREAD)


def reason(error: BaseException) -> str:
    """Pydantic's own message is not used: it quotes a part of the input, even of a secret."""
    if isinstance(error, TimeoutError):
        return "its start_timeout passed"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, MCPError) and error.code == PARSE_ERROR:
        return error.message.partition(":")[0]
    if isinstance(error.__cause__, httpx2.ConnectError):
        return str(error.__cause__) or str(error)
    return str(error)
