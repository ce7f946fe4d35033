"""Scopes: sets of instances that grow to include every instance that their members need.

A worker that does not serve the whole store still has to drive the children, entities and queues
that its own runs wait for. It learns of them from each turn, and adds them to its scope.

A member may wait for a lock or a permit that some other run has. That run is only *borrowed*: it
leaves the scope when the runs that the worker was told to drive have ended.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ripresa.protocol.instances import FINISHED, kind_of
from ripresa.store.contract import Store


class Scope:
    def __init__(self) -> None:
        self.keys: set[str] = set()
        # Members that have taken a turn here, and so have named the instances that they wait for.
        self.visited: set[str] = set()
        # Members that were added since the poller last looked, and may need a turn to name theirs.
        self.new: set[str] = set()
        # Members that a caller has named, and the runs that they started, until they have ended.
        self._wanted: set[str] = set()
        self._borrowed: set[str] = set()

    def want(self, keys: Iterable[str]) -> None:
        """Add members for their own sake."""
        wanted = set(keys)
        self._wanted |= wanted
        self._borrowed -= wanted
        self.add(wanted)

    def add_needs(self, member: str, needs: Sequence[str]) -> None:
        if not needs:
            return
        runs = {key for key in needs if kind_of(key) == "run"}
        if kind_of(member) == "run" and member not in self._borrowed:
            self.want([member, *runs])  # It may have ended before, and been retried since.
        elif self._wanted:
            self._borrowed |= runs - self.keys
        else:
            needs = [key for key in needs if key not in runs]
        self.add(needs)

    def ended(self, member: str) -> None:
        self._wanted.discard(member)
        if self._borrowed and not self._wanted:
            for each in (self.keys, self.visited, self.new):
                each.difference_update(self._borrowed)
            self._borrowed.clear()

    def add(self, keys: Iterable[str]) -> None:
        new = set(keys) - self.keys
        self.keys |= new
        self.new |= new

    async def to_visit(self, store: Store, now: float) -> list[str]:
        """The new members that are unfinished, and have not yet taken a turn here."""
        new = set(self.new)
        found = await store.get(keys, now) if (keys := new - self.visited) else []
        self.new -= new
        return [each.key for each in found if each.head.status not in FINISHED]

    async def forget_idle(self, store: Store, now: float, in_use: Container[str]) -> None:
        """Drop what is finished, gone or idle. Whoever needs it later adds it again."""
        resting = {key for key in self.keys if kind_of(key) in ("entity", "step", "notice")}
        for each in await store.get(self.keys, now) if self.keys else ():
            # A finished run may still hold a permit, until its cancelled step has stopped.
            if each.head.status in FINISHED and not each.head.waiting_for:
                self.keys.discard(each.key)
                self.ended(each.key)
            elif each.head.status != "waiting" or each.head.waiting_for:
                resting.discard(each.key)
        for key in resting:
            if not ((await store.inbox(key)).rows or key in in_use):
                self.keys.discard(key)
                self.ended(key)
        self.visited &= self.keys


class Scopes:
    """The scope that a worker drives, and one more for each caller that is following a run."""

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
        scope.want([key])
        self.all.append(scope)
        try:
            yield scope
        finally:
            self.all.remove(scope)

    def took_turn(self, key: str, needs: Sequence[str], peers: Callable[[], list[str]]) -> None:
        """Add what a turn needs and, after a first turn, what the instance was waiting for."""
        for scope in self.all:
            if key in scope.keys:
                scope.add_needs(key, needs)
                if key not in scope.visited:
                    scope.visited.add(key)
                    scope.add_needs(key, peers())

    def ended(self, key: str) -> None:
        self.driven.ended(key)

    def may_need(self, key: str, needs: Sequence[str]) -> None:
        """Add the needs of a turn whose commit may have applied. No later turn would name them."""
        for scope in self.all:
            if key in scope.keys:
                scope.add_needs(key, needs)

    def followed_with(self, key: str) -> set[str]:
        """This instance, and all the members of each caller's scope that it is in."""
        return {key}.union(*(scope.keys for scope in self.all[1:] if key in scope.keys))
