"""Turning an exception from the app's code into the `Failure` that is stored and programs see."""

from contextlib import suppress

from ripresa.protocol import values
from ripresa.protocol.errors import BadValue, Failure
from ripresa.worker.handlers.base import CapabilityError, RetryAfter, Services

_MESSAGE_CHARS = 4096


def failure_of(error: BaseException, services: Services) -> Failure:
    """The error's type, message and data, without its traceback or the app's secrets."""
    redact, kind, data = services.redact, type(error).__name__, "null"
    message = kind
    with suppress(Exception):  # even `__str__` is the app's code, and may raise
        message = str(error)
    if isinstance(error, CapabilityError):
        kind = error.type or kind
        try:
            data = values.encode(error.data, "data", services.limits)
            data = values.map_text(data, redact)
        except BadValue as problem:
            message += f" ({problem})"
    # It is shortened only after redaction, which would not recognise half of a secret.
    message = values.printable(redact(message)[:_MESSAGE_CHARS])
    return Failure("StepError", values.printable(str(kind)), message, data)


def error_types(error: BaseException, failure: Failure) -> tuple[str, ...]:
    """A retry policy may name the error's own type, or any of its base classes."""
    return (failure.type, *(kind.__name__ for kind in type(error).__mro__))


def pause_asked_by(error: BaseException) -> float | None:
    return error.seconds if isinstance(error, RetryAfter) else None
