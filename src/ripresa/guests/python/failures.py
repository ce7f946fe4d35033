"""Converts between exceptions, which a program sees, and failures, which the journal keeps."""

import builtins

from msgspec.structs import replace

from ripresa import program
from ripresa.guests.python.sites import Sites
from ripresa.protocol.errors import BadValue, Failure, FailureKind
from ripresa.protocol.values import decode, encode, printable

TEXT_LENGTH = 16_384
_TRACE_FRAMES = 50
_ORIGIN = "_step_failure"


class TimeoutError(program.Error, builtins.TimeoutError):
    """A step or a wait ran out of time."""


CLASSES: dict[FailureKind, type[program.Error]] = {
    "StepError": program.StepError,
    "TimeoutError": TimeoutError,
    "Rejected": program.Rejected,
    "OutcomeUnknown": program.OutcomeUnknown,
    "Cancelled": program.Cancelled,
    "Error": program.Error,
}


def clipped(text: str, omitted: int = 0) -> str:
    """`omitted` is the number of characters that were cut from the text's end already."""
    if (excess := len(text) + omitted - TEXT_LENGTH) > 0:
        text = f"{text[:TEXT_LENGTH]}... ({excess:,} more characters)"
    return printable(text)


def step_error(failure: Failure, key: str, place: str) -> program.Error:
    """Build the exception that a failed step raises in the program."""
    error = CLASSES[failure.kind](failure.message, type=failure.type, data=decode(failure.data))
    setattr(error, _ORIGIN, replace(failure, step=key, place=place))
    return error


def failure_of(error: BaseException, sites: Sites, default_place: str) -> Failure:
    """Describe an error that the program did not catch."""
    frames = sites.trace(error.__traceback__)
    # A task group's own message does not say what went wrong, so we report its first error.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
        frames += sites.trace(error.__traceback__)
    trace = tuple(f"{place} in {name}" for place, name in frames[-_TRACE_FRAMES:])
    origin: Failure | None = vars(error).get(_ORIGIN)
    if origin is not None:
        return replace(origin, trace=trace)
    place = frames[-1][0] if frames else default_place
    if not isinstance(error, program.Error):
        return Failure("Error", type(error).__name__, _message(error), place=place, trace=trace)
    kind = next(kind for kind, cls in CLASSES.items() if isinstance(error, cls))
    message = _message(error)
    try:
        data = encode(getattr(error, "data", None), "its data")
    except BadValue as bad_value:
        data, message = "null", f"{message} ({bad_value})"
    name = clipped(str(getattr(error, "type", type(error).__name__)))
    return Failure(kind, name, message, data, place, trace)


def _message(error: BaseException) -> str:
    try:
        return clipped(str(error))
    except MemoryError:
        raise
    except Exception:
        return "(its __str__ failed)"
