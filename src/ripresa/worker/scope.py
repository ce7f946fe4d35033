"""Some instances, and all that they turn out to need."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ripresa.protocol.instances import FINISHED, kind_of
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

    async def forget_idle(self, store: Store, now: float, in_use: Container[str]) -> None:
        """Drop what has finished, and entities at rest: whoever next needs one adds it again."""
        resting = {key for key in self.keys if kind_of(key) == "entity"}
        for each in await store.get(self.keys, now) if self.keys else ():
            # A run that has ended may still hold a permit back, until a cancelled step stops.
            if each.head.status in FINISHED and not each.head.waiting_for:
                self.keys.discard(each.key)
            elif each.head.status != "waiting" or each.head.waiting_for:
                resting.discard(each.key)
        for key in resting:
            if not ((await store.inbox(key)).rows or key in in_use):
                self.keys.discard(key)
        self.visited &= self.keys


class Scopes:
    """What a worker drives, and what each caller that follows a run keeps track of."""

    def __init__(self, serves_all: bool) -> None:
        self.serves_all = serves_all
        self.driven = Scope()
        self.all = [self.driven]

    def drives(self, key: str) -> bool:
        return self.serves_all or key in self.driven.keys

    @contextmanager
    def tracking(self, key: str) -> Iterator[Scope]:
        """A scope that starts with one instance, and grows for as long as the block lasts."""
        scope = Scope()
        scope.add([key])
        self.all.append(scope)
        try:
            yield scope
        finally:
            self.all.remove(scope)

    def took_turn(self, key: str, needs: Sequence[str], peers: Callable[[], list[str]]) -> None:
        for scope in self.all:
            if key in scope.keys:
                scope.add(needs)
                if key not in scope.visited:
                    scope.visited.add(key)
                    scope.add(peers())

    def may_need(self, key: str, needs: Sequence[str]) -> None:
        """A commit that gave no answer may have applied, and no later turn would name these."""
        for scope in self.all:
            if key in scope.keys:
                scope.add(needs)

    def followed_with(self, key: str) -> set[str]:
        return {key}.union(*(scope.keys for scope in self.all[1:] if key in scope.keys))
