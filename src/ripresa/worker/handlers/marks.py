"""Stored forms for what plain JSON would lose: time zones, and types where none is declared.

A time keeps its zone as in RFC 9557: `2027-03-27T09:00:00+01:00[Europe/Rome]`. Where no type is
declared, a *mark* records it: a tuple is `{"$ripresa.tuple": [1, 2]}`, and the key 7 is
`"$ripresa:7"`. Each mark is inside the value that it is about, so it stays right when a migration
moves that value.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from ripresa.protocol import values
from ripresa.protocol.values.comparison import zone_name

MARK = "$ripresa"
_TYPE = MARK + "."
_UNDECLARED = _TYPE + "undeclared"
_KEY = MARK + ":"
_FOLD = "[_fold=1]"
_ZONED = re.compile(r"([-+:.\dT]+)(?:\[(?!_fold=)(_name=)?([^]]+)\])?(\[_fold=1\])?")


def has_zone(text: object) -> bool:
    return isinstance(text, str) and text.endswith("]")


def write_moment(moment: datetime | time) -> str:
    zone = zone_name(moment)
    if hasattr(moment.tzinfo, "key") or isinstance(moment.tzinfo, timezone):
        return moment.isoformat() + (f"[{zone}]" if zone else "") + _FOLD * moment.fold
    return moment.isoformat() + _FOLD * moment.fold


def read_moment(kind: type[datetime] | type[time], text: str) -> datetime | time:
    """Read a time with its zone. If the zone's rules have changed, the local time is kept."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    if not (found := _ZONED.fullmatch(text)):
        raise ValueError("it is not a time")
    plain, is_fixed, name, fold = found.groups()
    moment = kind.fromisoformat(plain).replace(fold=1 if fold else 0)
    if name is None:
        return moment
    if is_fixed:
        return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta(), name))
    try:
        return moment.replace(tzinfo=ZoneInfo(name))
    except ZoneInfoNotFoundError:
        raise ValueError(f"the time zone {name!r} is not known here") from None


def _write_items(items: Any) -> list[Any]:
    return [pack(item) for item in items]


def _write_set(items: Any) -> list[Any]:
    """The items are sorted, so that a set that has not changed is stored as the same text."""
    return sorted(_write_items(items), key=repr)


# For each type, the function that writes it and the function that reads it back.
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (_write_items, tuple),
    set: (_write_set, set),
    frozenset: (_write_set, frozenset),
    bytes: (lambda data: b64encode(data).decode(), b64decode),
    datetime: (write_moment, lambda text: read_moment(datetime, text)),
    time: (write_moment, lambda text: read_moment(time, text)),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (msgspec.to_builtins, lambda text: msgspec.convert(text, timedelta)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
}
_READERS = {_TYPE + kind.__name__: read for kind, (_, read) in _FORMS.items()}
_PLAIN = frozenset({str, int, float, bool, type(None)})


def pack(value: Any) -> Any:
    """A value with marks. Only the types in `_FORMS` have one: stored data never names a class."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return _write_items(value)
    if kind is dict:
        return {pack_key(key): pack(item) for key, item in value.items()}
    if kind in _FORMS:
        return {_TYPE + kind.__name__: _FORMS[kind][0](value)}
    # This is never stored. Each write is read back first, which finds this and refuses the write,
    # naming its path.
    return {_UNDECLARED: kind.__name__}


def is_undeclared(value: Any) -> bool:
    return type(value) is dict and _UNDECLARED in value


def pack_key(key: Any) -> str:
    if type(key) is str and not key.startswith(MARK):
        return key
    return _KEY + msgspec.json.encode(pack(key)).decode()


def unpack(value: Any) -> Any:
    """The value that marks stand for. Data that only looks like a mark is left as it is."""
    if type(value) is list:
        return [unpack(item) for item in value]
    if type(value) is not dict:
        return value
    if len(value) == 1:
        ((key, form),) = value.items()
        if key in _READERS:
            with suppress(ValueError, TypeError, ArithmeticError, AttributeError):
                return _READERS[key](unpack(form))
    return {unpack_key(key): unpack(item) for key, item in value.items()}


def unpack_key(key: Any) -> Any:
    if isinstance(key, str) and key.startswith(_KEY):
        with suppress(ValueError, TypeError):
            found = unpack(values.decode(key.removeprefix(_KEY)))
            hash(found)
            return found
    return key


def unmarked(value: Any) -> Any:
    """Stored JSON for display: each marked value is shown as it would be in a step's result."""
    if isinstance(value, list):
        return [unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (key := next(iter(value))) in _READERS:
        if isinstance(value[key], list):
            return unmarked(value[key])
        if not isinstance(found := unpack(value), dict):
            return values.decode(values.encode(found))
    return {_unmarked_key(key): unmarked(item) for key, item in value.items()}


def _unmarked_key(key: str) -> str:
    found: object = unpack_key(key)
    if found is key:
        return key
    form = unmarked(pack(found))
    return form if isinstance(form, str) else values.encode(form)
