"""What a `Failure` keeps of an exception's class, so that a workflow can catch it by that class.

A class is named as "module:qualified name", where the module is the one that holds it in a
workflow's source. An attribute travels as the name of its type and its JSON form.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from ripresa.protocol.values import Json, decode, encode

MOST_CLASSES = 16
ATTRIBUTE_CHARS = 4096

# Gives the name of one of the app's classes, and None for any other class.
Namer: TypeAlias = Callable[[type], str | None]
Finder: TypeAlias = Callable[[str], type | None]

_JSON_TYPES = (type(None), bool, int, float, str, list, dict)
_OTHER_TYPES = {
    kind.__name__: kind for kind in (tuple, date, datetime, time, timedelta, Decimal, UUID)
}


def classes_of(error: BaseException, name_of: Namer) -> tuple[str, ...]:
    """The app's classes that the error is an instance of, the most specific first."""
    return tuple(filter(None, map(name_of, type(error).__mro__)))[:MOST_CLASSES]


def attributes_of(error: BaseException, name_of: Namer, redact: Callable[[str], str]) -> Json:
    """The attributes that would come back equal, for as long as there is room for them."""
    kept: dict[str, tuple[str, Any]] = {}
    room = ATTRIBUTE_CHARS
    for name, value in _attributes(error):
        kind = type(value)
        if isinstance(value, Enum):
            type_name = name_of(kind)
        else:
            is_simple = kind in _JSON_TYPES or kind in _OTHER_TYPES.values()
            type_name = kind.__name__ if is_simple else None
        if type_name is None:
            continue
        with suppress(Exception):  # A model inside the value may run the app's code.
            text = encode(value)
            if kind in (list, dict, tuple) and kind(decode(text)) != value:
                continue
            text = redact(text)
            if (size := len(encode({name: (type_name, None)})) + len(text)) <= room:
                kept[name], room = (type_name, decode(text)), room - size
    return encode(kept)


def restored_attributes(attributes: Json, find: Finder) -> Iterator[tuple[str, Any]]:
    """The reverse of `attributes_of`. A member of an enum that `find` lacks stays as its value."""
    for name, (type_name, form) in decode(attributes).items():
        kind = _OTHER_TYPES.get(type_name) or (find(type_name) if ":" in type_name else None)
        # The enum of a workflow that started before a deploy may lack the member.
        with suppress(msgspec.ValidationError, TypeError):
            form = msgspec.convert(form, kind or Any)
        yield name, form


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    """The public attributes, in slots too, and each `_name` that a property `name` stands for."""
    kind = type(error)
    slots = [name for name, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]
    for name in (*vars(error), *slots, "args"):
        if not name.startswith("_") or isinstance(getattr(kind, name[1:], None), property):
            with suppress(AttributeError):  # A slot may be empty.
                yield name, object.__getattribute__(error, name)
