"""Converts between exceptions, which a program sees, and failures, which the journal keeps."""

import builtins
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from ripresa import program
from ripresa.guests.python.sites import Sites
from ripresa.protocol.error_classes import Finder, attributes_of, classes_of, restored_attributes
from ripresa.protocol.errors import BadValue, Failure, FailureKind
from ripresa.protocol.python import PACKAGE
from ripresa.protocol.tracebacks import format_chain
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


def no_class(name: str) -> None:
    """The `Finder` of a program file, which has none of the app's classes."""


def step_error(failure: Failure, key: str, place: str, find: Finder = no_class) -> program.Error:
    """Build the exception that a failed step raises in the program."""
    error = CLASSES[failure.kind](failure.message, type=failure.type, data=decode(failure.data))
    found = [kind for kind in map(find, failure.classes) if kind and issubclass(kind, Exception)]
    if found and failure.kind == "StepError":
        # The classes of a workflow that started before a deploy may not combine as today's do.
        with suppress(TypeError):
            error = _as_instance_of(found, error, restored_attributes(failure.attributes, find))
    vars(error)[_ORIGIN] = replace(failure.without_details(), step=key, place=place)
    return error


def _as_instance_of(
    classes: list[type[Exception]], plain: program.Error, attributes: Iterable[tuple[str, Any]]
) -> program.Error:
    """The same error, as an instance of the app's classes as well as of `StepError`.

    Their `__init__` and `__str__` are not run, since those may need what did not travel.
    """
    first, message = classes[0], plain.message
    members = {"__module__": first.__module__, "__qualname__": first.__qualname__}
    kind: Any = type(first.__name__, (*classes, program.StepError), members)
    kind.__str__ = lambda _: message
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: program.Error = builtin.__new__(kind)
    # A `CapabilityError` has chosen its type and data, and the plain error has them already.
    chosen = ("type", "data") if issubclass(first, program.Error) else ()
    own = [(name, value) for name, value in attributes if name not in chosen]
    for name, value in (("args", plain.args), *vars(plain).items(), *own):
        with suppress(AttributeError):  # The class may have a property of that name.
            BaseException.__setattr__(error, name, value)
    return error


def failure_of(
    error: BaseException, sites: Sites, default_place: str, find: Finder = no_class
) -> Failure:
    """Describe an error that the program did not catch."""
    frames, chain = sites.trace(error.__traceback__), _chain(error, sites)
    # A task group's own message does not say what went wrong, so we report its first error.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
        frames += sites.trace(error.__traceback__)
    trace = tuple(f"{place} in {name}" for place, name in frames[-_TRACE_FRAMES:])
    origin: Failure | None = vars(error).get(_ORIGIN)
    if origin is not None:
        return replace(origin, trace=trace, traceback=chain)
    place = frames[-1][0] if frames else default_place
    name_of = partial(_class_name, find)
    classes = classes_of(error, name_of)
    attributes = attributes_of(error, name_of, str) if classes else "{}"
    details = ("", classes, attributes, chain)
    if not isinstance(error, program.Error):
        name = type(error).__name__
        return Failure("Error", name, _message(error), "null", place, trace, *details)
    kind = next(kind for kind, cls in CLASSES.items() if isinstance(error, cls))
    message = _message(error)
    try:
        data = encode(getattr(error, "data", None), "its data")
    except BadValue as bad_value:
        data, message = "null", f"{message} ({bad_value})"
    name = clipped(str(getattr(error, "type", type(error).__name__)))
    return Failure(kind, name, message, data, place, trace, *details)


def _chain(error: BaseException, sites: Sites) -> str:
    """It is empty for an error that stands alone, of which the failure's trace says everything."""
    has_context = error.__context__ is not None and not error.__suppress_context__
    if error.__cause__ is None and not has_context and not isinstance(error, BaseExceptionGroup):
        return ""

    def frames(each: BaseException) -> str:
        return "".join(f"  {place} in {name}\n" for place, name in sites.trace(each.__traceback__))

    return format_chain(error, frames, lambda each: f"{type(each).__name__}: {_message(each)}")


def _class_name(find: Finder, kind: type) -> str | None:
    name = f"{str(kind.__module__).removeprefix(f'{PACKAGE}.')}:{kind.__qualname__}"
    return name if find(name) is kind else None


def _message(error: BaseException) -> str:
    try:
        return clipped(str(error))
    except MemoryError:
        raise
    except Exception:
        return "(its __str__ failed)"
