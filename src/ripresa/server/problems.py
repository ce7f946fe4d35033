"""From an exception to an HTTP status and a `Problem`."""

import logging

from ripresa.client.errors import AlreadyFinished, InvalidProgram, OperationFailed
from ripresa.protocol.errors import (
    BadValue,
    Forbidden,
    NotFound,
    Refused,
    RipresaError,
    SandboxError,
    StoreError,
    Unreachable,
)
from ripresa.protocol.values import printable
from ripresa.server.access import discreet
from ripresa.server.models import Problem

log = logging.getLogger("ripresa")


class BadRequest(Refused):
    """The request does not fit the API's schema."""


class Unauthorized(Refused):
    pass


class TooLarge(Refused):
    pass


# The types that clients see. Any other error goes by its nearest base.
_STATUSES: dict[type, int] = {
    BadRequest: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    AlreadyFinished: 409,
    TooLarge: 413,
    BadValue: 422,
    InvalidProgram: 422,
    OperationFailed: 422,
    Refused: 422,
    SandboxError: 503,
    StoreError: 503,
    RipresaError: 503,
}


def problem_of(error: Exception, *, may_read: bool = False) -> tuple[int, Problem]:
    public = next((each for each in type(error).__mro__ if each in _STATUSES), None)
    if public is None:
        log.error("a request failed:", exc_info=error)
        return 500, Problem("InternalError", "the server failed; its log says why")
    status, kind = _STATUSES[public], "Unavailable" if public is RipresaError else public.__name__
    if isinstance(error, InvalidProgram) and not may_read:
        error = InvalidProgram(error.source, discreet(error.diagnostics))
    message = printable(str(error))
    if isinstance(error, InvalidProgram):
        source = error.source if may_read else None
        return status, Problem(kind, message, tuple(error.diagnostics), source)
    # The store may have failed before the token was checked, so the caller could be anyone.
    if isinstance(error, StoreError) and not may_read:
        message = "the server cannot use its store for now; its log says why"
        if not isinstance(error, Unreachable):  # The worker already logs an outage, once.
            log.error("a request failed: %s", error)
    cause = error.error if isinstance(error, OperationFailed) else None
    return status, Problem(kind, message, cause=cause)
