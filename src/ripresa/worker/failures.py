"""Turning an exception from the app's code into the `Failure` that is stored."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path

from ripresa.protocol import error_classes, values
from ripresa.protocol.errors import BadValue, Failure, RipresaError
from ripresa.protocol.python import stored_module_name
from ripresa.protocol.tracebacks import format_chain
from ripresa.worker.handlers.base import CapabilityError, RetryAfter, Services

_MESSAGE_CHARS = 4096
_OWN_FOLDER = f"{Path(__file__).parents[1]}/"


def failure_of(error: BaseException, services: Services) -> Failure:
    """The error as it is stored, without the app's secrets."""
    redact, message, data = services.redact, _message(error), "null"
    if isinstance(error, CapabilityError):
        try:
            data = values.encode(error.data, "data", services.limits)
            data = values.map_text(data, redact)
        except BadValue as problem:
            message += f" ({problem})"
    # It is shortened only after redaction, which would not recognise half of a secret.
    message = values.printable(redact(message)[:_MESSAGE_CHARS])
    classes, attributes = error_classes.classes_of(error, _class_name), "{}"
    if classes:
        redact_json = partial(values.map_text, change=redact)
        attributes = error_classes.attributes_of(error, _class_name, redact_json)
    return Failure(
        "StepError",
        _type(error),
        message,
        data,
        classes=classes,
        attributes=attributes,
        traceback=_traceback(error, redact),
    )


def error_types(error: BaseException) -> tuple[str, ...]:
    """A retry policy may name the type or any base class of the error, a cause or a member."""
    names = (
        name
        for each in _related(error, causes=True)
        for name in (_type(each), *(kind.__name__ for kind in type(each).__mro__))
    )
    return tuple(dict.fromkeys(names))


def pause_asked_by(error: BaseException) -> float | None:
    """The longest pause that a group's members ask for. A cause has been handled, so has no say."""
    asking = (each for each in _related(error, causes=False) if isinstance(each, RetryAfter))
    return max((each.seconds for each in asking), default=None)


def _related(error: BaseException, *, causes: bool) -> Iterator[BaseException]:
    """The error, the members of groups at any depth, and if asked the causes of them all."""
    found, seen = [error], set()
    for each in found:
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            if isinstance(each, BaseExceptionGroup):
                found += each.exceptions
            if causes and each.__cause__ is not None:
                found.append(each.__cause__)


def _type(error: BaseException) -> str:
    chosen = error.type if isinstance(error, CapabilityError) else None
    return values.printable(str(chosen or type(error).__name__))


def _message(error: BaseException) -> str:
    with suppress(Exception):  # even `__str__` is the app's code, and may raise
        return str(error)
    return type(error).__name__


def _traceback(error: BaseException, redact: Callable[[str], str]) -> str:
    """It is empty if none of the app's code had a part, as when Ripresa refuses an argument."""
    if error.__cause__ is None and isinstance(error, RipresaError) and not _frames(redact, error):
        return ""
    return format_chain(error, partial(_frames, redact), partial(_headline, redact))


def _frames(redact: Callable[[str], str], error: BaseException) -> str:
    """The frames from where the app's code begins."""
    frames = traceback.extract_tb(error.__traceback__)
    own = dropwhile(lambda frame: frame.filename.startswith(_OWN_FOLDER), frames)
    return redact("".join(traceback.format_list(list(own))))


def _headline(redact: Callable[[str], str], error: BaseException) -> str:
    name, message = type(error).__qualname__, _message(error)
    notes = vars(error).get("__notes__")
    lines = [f"{name}: {message}" if message else name, *(notes if type(notes) is list else ())]
    return redact("\n".join(line for line in lines if isinstance(line, str)))


def _class_name(kind: type) -> str | None:
    """None for a class of Python's or Ripresa's own, which no workflow has a copy of."""
    name = str(kind.__module__)
    if name == "__main__":
        name = stored_module_name(vars(sys.modules[name]))
    if (top := name.partition(".")[0]) == "ripresa" or top in sys.stdlib_module_names:
        return None
    return values.printable(f"{name}:{kind.__qualname__}")
