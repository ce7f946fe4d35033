"""From an exception to an HTTP status and a `Problem`."""

import logging

from ripresa.protocol.errors import BadValue, Forbidden, NotFound, Refused, RipresaError
from ripresa.protocol.values import printable
from ripresa.runtime.errors import AlreadyFinished, InvalidProgram, OperationFailed
from ripresa.server.models import Problem

log = logging.getLogger("ripresa")


class BadRequest(Refused):
    """The request does not fit the API's schema."""


class Unauthorized(Refused):
    pass


class TooLarge(Refused):
    pass


# The first that fits.
_STATUSES: tuple[tuple[type[RipresaError], int], ...] = (
    (BadRequest, 400),
    (Unauthorized, 401),
    (Forbidden, 403),
    (NotFound, 404),
    (AlreadyFinished, 409),
    (TooLarge, 413),
    (BadValue, 422),
    (Refused, 422),
    (OperationFailed, 422),
    (RipresaError, 503),
)


def problem_of(error: Exception, *, may_read: bool = False) -> tuple[int, Problem]:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), None)
    if status is None:
        log.error("a request failed:", exc_info=error)
        return 500, Problem("InternalError", "the server failed; its log says why")
    kind = "Unavailable" if type(error) is RipresaError else type(error).__name__
    message = printable(str(error))
    if isinstance(error, InvalidProgram):
        source = error.source if may_read else None
        return status, Problem(kind, message, tuple(error.diagnostics), source)
    cause = error.error if isinstance(error, OperationFailed) else None
    return status, Problem(kind, message, cause=cause)
