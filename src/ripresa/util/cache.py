"""A bounded cache whose hits fall off gradually once its keys no longer fit.

Work often comes in a cycle, as when many workflows are each run in turn. A cache that drops its
least recently used entry then drops just the one that is needed next, so a single key too many
takes it from all hits to none. This one drops an entry at random. With a tenth more keys than fit,
about four lookups in five still hit.
"""

from collections.abc import Iterator
from random import Random
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """The weights of its entries add up to at most `capacity`, unless it has only one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[K, V] = {}
        self._weights: dict[K, int] = {}
        self._keys: list[K] = []  # A list lets it pick one in constant time.
        self._total = 0
        self._random = Random(0)
        self.get = self._values.get

    def __contains__(self, key: K) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[K]:
        return iter(self._values)

    def put(self, key: K, value: V, weight: int = 1) -> V:
        """Add or replace an entry, which is never itself dropped to make room. Return the value."""
        keys = self._keys
        if key not in self._values:
            keys.append(key)
        self._total += weight - self._weights.get(key, 0)
        self._values[key], self._weights[key] = value, weight
        while self._total > self._capacity and len(keys) > 1:
            index = self._random.randrange(len(keys))
            if (dropped := keys[index]) != key:
                keys[index] = keys[-1]
                keys.pop()
                del self._values[dropped]
                self._total -= self._weights.pop(dropped)
        return value
