"""Some instances, and all that they turn out to need."""

from collections.abc import Iterable

from ripresa.protocol.instances import FINISHED
from ripresa.store.contract import Store


class Scope:
    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.visited: set[str] = set()  # these have said what they were waiting for already
        self.new: set[str] = set()  # and these may have to be woken to say it

    def add(self, keys: Iterable[str]) -> None:
        new = set(keys) - self.keys
        self.keys |= new
        self.new |= new

    async def to_visit(self, store: Store, now: float) -> list[str]:
        new = set(self.new)
        found = await store.get(keys, now) if (keys := new - self.visited) else []
        self.new -= new
        return [each.key for each in found if each.head.status not in FINISHED]

    async def forget_finished(self, store: Store, now: float) -> None:
        found = await store.get(self.keys, now) if self.keys else []
        self.keys -= {each.key for each in found if each.head.status in FINISHED}
        self.visited &= self.keys
