"""Where a value that was written and read back differs from the original.

`==` cannot tell: to it 1, 1.0 and True are equal, and so are one instant in two time zones, and a
`defaultdict` and a `dict`.
"""

import marshal
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from ripresa.protocol.values.annotations import KEYS, Place, generic_of, has_fields

MASKED = "a secret is written as a mask; keep it out, or declare a str"

_ABSENT = object()
_SCALARS = frozenset({str, int, bool, bytes, type(None)})


@dataclass
class Difference:
    """`reason` names types and never values, which may be secret."""

    reason: str
    path: list[Any] = field(default_factory=list)  # from the inside out


def identical(one: Any, other: Any) -> bool:
    """A quick test that only values of the built-in types can pass."""
    try:
        # Version 2 writes exact types, and nothing about which objects are shared.
        return marshal.dumps(one, 2) == marshal.dumps(other, 2)
    except ValueError:
        return False


def zone_name(moment: datetime | time) -> str | None:
    """None for a zone that is no more than its offset. A fixed offset's name follows `=`."""
    zone = moment.tzinfo
    if zone is None:
        return None
    if isinstance(zone, timezone):
        name = zone.tzname(None)
        return None if name == timezone(zone.utcoffset(None)).tzname(None) else f"_name={name}"
    if key := getattr(zone, "key", None):
        return str(key)
    return None if zone.utcoffset(None) is not None else type(zone).__name__


class Comparison:
    """Finds every change. Subclasses accept those that are harmless for their kind of value."""

    private = True  # whether attributes that are not fields count

    def difference(self, meant: Any, got: Any, place: Place) -> Difference | None:
        kind = type(meant)
        if meant is got or (kind in _SCALARS and kind is type(got) and meant == got):
            return None
        if got is _ABSENT:
            return Difference("it is not a field, and would be lost")
        if kind is type(got) or generic_of(kind) is generic_of(type(got)):
            return self._inside(meant, got, place)
        return self._of_types(meant, got, place)

    def _of_types(self, meant: Any, got: Any, place: Place) -> Difference | None:
        return Difference(
            f"this {type(meant).__name__} would come back as {type(got).__name__}: declare its"
            " exact type, and give the classes of a union a Literal field that tells them apart"
        )

    def _inside(self, meant: Any, got: Any, place: Place) -> Difference | None:
        if type(meant) in (dict, list) and identical(meant, got):
            return None
        if isinstance(meant, defaultdict) and not _same_factory(meant, got):
            return Difference("it would come back with another default_factory")
        if isinstance(meant, deque) and meant.maxlen != got.maxlen:
            return Difference("it would come back with another maxlen")
        if isinstance(meant, Mapping):
            return self._of_mappings(meant, got, place)
        if isinstance(meant, list | tuple | deque):
            return self._of_items(meant, got, place)
        if isinstance(meant, set | frozenset):
            advice = "declare the type of its items"
            return self._of_members(dict.fromkeys(meant), dict.fromkeys(got), place, advice)
        if has_fields(type(meant)):
            return self._of_attributes(meant, got, place)
        if isinstance(meant, datetime | time):
            return _of_moments(meant, got)
        if isinstance(meant, float):
            is_same = str(meant) == str(got)
        elif isinstance(meant, Decimal):
            is_same = str(meant) == str(got) or meant == got  # NaN does not equal itself
        elif not _defines_equality(type(meant)) and not isinstance(meant, Enum | type):
            # It has no idea of equality, so only its attributes can differ.
            return self._of_attributes(meant, got, place)
        else:
            is_same = meant == got
        if is_same:
            return None
        if hasattr(meant, "get_secret_value"):
            return Difference(MASKED)
        return Difference(
            "it would come back with another value:"
            " it is excluded or private, or a validator or serializer changes it"
        )

    def _of_items(self, meant: Any, got: Any, place: Place) -> Difference | None:
        if len(meant) != len(got):
            return Difference("it would come back with another length")
        return self._first(zip(range(len(meant)), meant, got, strict=True), place, list)

    def _of_mappings(self, meant: Any, got: Any, place: Place) -> Difference | None:
        return self._of_members(meant, got, place, "keys must be text, or of one declared type")

    def _of_members(self, meant: Any, got: Any, place: Place, advice: str) -> Difference | None:
        keys, of_keys = {key: key for key in got}, place.part(dict, KEYS)
        for key in meant:
            if key not in keys and isinstance(key, str):
                return Difference("it would be lost", [key])
            if key not in keys or self.difference(key, keys[key], of_keys):
                return Difference(f"this {type(key).__name__} would not come back: {advice}", [key])
        if len(got) != len(meant):
            return Difference("it would come back with more in it")
        return self._first(((key, item, got[key]) for key, item in meant.items()), place, dict)

    def _of_attributes(self, meant: Any, got: Any, place: Place) -> Difference | None:
        before, after = self._attributes(meant), self._attributes(got)
        if identical(before, after):
            return None
        parts = ((name, item, after.get(name, _ABSENT)) for name, item in before.items())
        return self._first(parts, place, type(got))

    def _first(
        self, parts: Iterable[tuple[Any, Any, Any]], place: Place, container: type
    ) -> Difference | None:
        for name, meant, got in parts:
            if found := self.difference(meant, got, place.part(container, name)):
                found.path.append(name)
                return found
        return None

    def _attributes(self, value: Any) -> dict[str, Any]:
        kind, own = type(value), getattr(value, "__dict__", {})
        if is_dataclass(kind):
            listed = {each.name: getattr(value, each.name, None) for each in fields(kind)}
            own = listed | own if self.private else listed
        elif hasattr(kind, "__pydantic_fields__"):
            own = {name: own[name] for name in kind.__pydantic_fields__ if name in own}
            private = value.__pydantic_private__ if self.private else None
            return own | (value.__pydantic_extra__ or {}) | (private or {})
        return {
            name: item
            for name, item in own.items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }


def _defines_equality(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def _of_moments(meant: Any, got: Any) -> Difference | None:
    if meant.isoformat() != got.isoformat():
        return Difference("it would come back as another time")
    if zone_name(meant) != zone_name(got) or meant.fold != got.fold:
        return Difference("it would lose its time zone: use zoneinfo, and no serializer")
    return None


def _same_factory(meant: Any, got: Any) -> bool:
    """Two lambdas are never equal, so factories are compared by what they make."""
    one, other = meant.default_factory, got.default_factory
    return one is other or (None not in (one, other) and repr(one()) == repr(other()))
