"""Where a value that was written and read back differs from the original.

`==` cannot tell: to it 1, 1.0 and True are equal, and so are one instant in two time zones, and a
`defaultdict` and a `dict`.
"""

import marshal
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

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
    """`excused(meant, got)` says whether a change of one part is acceptable."""

    def __init__(self, excused: Callable[[Any, Any], bool], *, private: bool) -> None:
        self._excused = excused
        self._private = private

    def difference(self, meant: Any, got: Any) -> Difference | None:
        kind = type(meant)
        if meant is got or (kind in _SCALARS and kind is type(got) and meant == got):
            return None
        is_alike = kind is type(got) or _generic(kind) is _generic(type(got))
        found = self._inside(meant, got) if is_alike else _of_type(meant, got)
        return None if found is None or self._excused(meant, got) else found

    def _inside(self, meant: Any, got: Any) -> Difference | None:
        if type(meant) in (dict, list) and identical(meant, got):
            return None
        if isinstance(meant, defaultdict) and not _same_factory(meant, got):
            return Difference("it would come back with another default_factory")
        if isinstance(meant, deque) and meant.maxlen != got.maxlen:
            return Difference("it would come back with another maxlen")
        if isinstance(meant, Mapping):
            return self._of_members(meant, got, "keys must be text, or of one declared type")
        if isinstance(meant, list | tuple | deque):
            if len(meant) != len(got):
                return Difference("it would come back with another length")
            return self._first(zip(range(len(meant)), meant, got, strict=True))
        if isinstance(meant, set | frozenset):
            advice = "declare the type of its items"
            return self._of_members(dict.fromkeys(meant), dict.fromkeys(got), advice)
        if hasattr(type(meant), "__pydantic_fields__") or is_dataclass(meant):
            return self._of_attributes(self._attributes(meant), self._attributes(got))
        if isinstance(meant, datetime | time):
            return _of_moments(meant, got)
        if isinstance(meant, float | Decimal):
            is_same = str(meant) == str(got)
        elif not _defines_equality(type(meant)) and not isinstance(meant, Enum | type):
            # It has no idea of equality, so only its attributes can differ.
            return self._of_attributes(self._attributes(meant), self._attributes(got))
        else:
            is_same = meant == got
        if is_same:
            return None
        if hasattr(meant, "get_secret_value"):
            return Difference("a secret is written as a mask; keep it out, or declare a str")
        return Difference(
            "it would come back with another value:"
            " it is excluded or private, or a validator or serializer changes it"
        )

    def _of_members(self, meant: Any, got: Any, advice: str) -> Difference | None:
        keys = {key: key for key in got}
        for key in meant:
            if key not in keys and isinstance(key, str):
                return Difference("it would be lost", [key])
            if key not in keys or self.difference(key, keys[key]):
                return Difference(f"this {type(key).__name__} would not come back: {advice}", [key])
        if len(got) != len(meant):
            return Difference("it would come back with more in it")
        return self._first((key, item, got[key]) for key, item in meant.items())

    def _of_attributes(self, meant: dict[str, Any], got: dict[str, Any]) -> Difference | None:
        if identical(meant, got):
            return None
        return self._first((name, item, got.get(name, _ABSENT)) for name, item in meant.items())

    def _first(self, parts: Iterable[tuple[Any, Any, Any]]) -> Difference | None:
        for name, meant, got in parts:
            if found := self.difference(meant, got):
                found.path.append(name)
                return found
        return None

    def _attributes(self, value: Any) -> dict[str, Any]:
        kind, own = type(value), getattr(value, "__dict__", {})
        if is_dataclass(kind):
            own = {each.name: getattr(value, each.name, None) for each in fields(kind)} | own
        elif hasattr(kind, "__pydantic_fields__"):
            own = {name: own[name] for name in kind.__pydantic_fields__ if name in own}
            private = value.__pydantic_private__ if self._private else None
            return own | (value.__pydantic_extra__ or {}) | (private or {})
        return {
            name: item
            for name, item in own.items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }


def _generic(kind: type) -> Any:
    """pydantic makes a class for `Page[int]`, whose instances equal those of `Page`."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _defines_equality(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def _of_type(meant: Any, got: Any) -> Difference:
    if got is _ABSENT:
        return Difference("it is not a field, and would be lost")
    return Difference(
        f"this {type(meant).__name__} would come back as {type(got).__name__}: declare its exact"
        " type, and give the classes of a union a Literal field that tells them apart"
    )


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
