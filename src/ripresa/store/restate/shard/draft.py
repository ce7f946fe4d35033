"""A transaction on an object's state, of which only a part has been fetched."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ripresa.store.restate.wire import encode

T = TypeVar("T")

# Stands for a name that has no value.
VOID = b""


class Missing(Exception):
    """These names must be fetched first. Discard the draft, or use it only to find more of them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))


class Draft:
    def __init__(self, look_up: Callable[[str], bytes | None]) -> None:
        self._look_up = look_up
        self._values: dict[str, Any] = {}
        self._changed: set[str] = set()

    def need(self, names: Iterable[str]) -> None:
        """Have these fetched in one go."""
        if missing := [n for n in names if n not in self._values and self._look_up(n) is None]:
            raise Missing(missing)

    def get(self, name: str, decode: Callable[[bytes], T]) -> T | None:
        if name not in self._values:
            if (data := self._look_up(name)) is None:
                raise Missing([name])
            self._values[name] = decode(data) if data else None
        value: T | None = self._values[name]
        return value

    def as_stored(self, names: Sequence[str]) -> list[bytes]:
        """The bytes that these names had before this transaction."""
        if missing := [name for name in names if self._look_up(name) is None]:
            raise Missing(missing)
        return [self._look_up(name) or VOID for name in names]

    def put(self, name: str, value: object) -> None:
        """None deletes."""
        self._values[name] = value
        self._changed.add(name)

    def keep_only(self, names: Iterable[str]) -> None:
        """Forget the writes to all other names."""
        self._changed.intersection_update(names)

    def writes(self) -> dict[str, bytes]:
        values = self._values
        return {n: VOID if values[n] is None else encode(values[n]) for n in self._changed}
