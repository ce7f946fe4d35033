"""Limits on how many effects run at once, and the order in which waiting instances get room."""

from collections import Counter, OrderedDict
from typing import Protocol

from msgspec import Struct

from ripresa.core.turn import Effect

_REMEMBERED_GROUPS = 10_000


class Applicant(Protocol):
    """An instance that asks for room. If it is refused, it is poked when it should ask again."""

    def poke(self) -> None: ...


class Place(Struct, gc=False):
    """Where an applicant stands in the line for slots."""

    priority: int
    group: str
    wanted: int  # how many more slots it could use


class Slots:
    """A fair counting semaphore, for callers that cannot wait.

    A turn must not block, so `take` refuses at once and remembers who asked. A slot that comes free
    is kept for the next in line, until that applicant takes it or calls `forgo`. The highest
    priority goes first. Among equals the groups take turns, and so do the members of a group.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self.name = name
        self.capacity = self.free = capacity
        self.releases = 0
        self.waiting: dict[Applicant, Place] = {}
        self.kept: Counter[Applicant] = Counter()
        # Those who wait, by priority and then by group, with whoever is next at the front.
        self._lines: dict[int, OrderedDict[str, OrderedDict[Applicant, None]]] = {}
        self._last_group = ""
        # For each group, the count of releases when it last got a slot that it had waited for.
        self.served: OrderedDict[str, int] = OrderedDict()

    def take(self, applicant: Applicant, effect: Effect) -> bool:
        if applicant in self.kept:
            self.kept[applicant] -= 1
            if not self.kept[applicant]:
                del self.kept[applicant]
            self.served[effect.group] = self.releases
            self.served.move_to_end(effect.group)
            if len(self.served) > _REMEMBERED_GROUPS:
                self.served.popitem(last=False)
        elif self.free:
            self.free -= 1
            self._last_group = effect.group
        else:
            self._line_up(applicant, effect)
            return False
        return True

    def release(self) -> None:
        self.releases += 1
        self._pass_on()

    def forgo(self, applicant: Applicant) -> None:
        """Pass on the room that was kept for an applicant that did not take it."""
        if unused := self.kept.pop(applicant, 0):
            self.withdraw(applicant)
            for _ in range(unused):
                self._pass_on()

    def withdraw(self, applicant: Applicant) -> None:
        """Take an applicant out of the line, if it is in it."""
        if place := self.waiting.pop(applicant, None):
            groups = self._lines[place.priority]
            del groups[place.group][applicant]
            if not groups[place.group]:
                del groups[place.group]
            if not groups:
                del self._lines[place.priority]

    def _line_up(self, applicant: Applicant, effect: Effect) -> None:
        if place := self.waiting.get(applicant):
            place.wanted = effect.behind + 1
            return
        self.waiting[applicant] = Place(effect.priority, effect.group, effect.behind + 1)
        groups = self._lines.setdefault(effect.priority, OrderedDict())
        groups.setdefault(effect.group, OrderedDict())[applicant] = None

    def _pass_on(self) -> None:
        if not self.waiting:
            self.free += 1
            return
        groups = self._lines[max(self._lines)]
        # The group that had the last slot steps back only now, so that a newcomer gets ahead of it.
        if self._last_group in groups:
            groups.move_to_end(self._last_group)
        self._last_group, line = next(iter(groups.items()))
        applicant = next(iter(line))
        place = self.waiting[applicant]
        place.wanted -= 1
        if place.wanted:
            line.move_to_end(applicant)
        else:
            self.withdraw(applicant)
        self.kept[applicant] += 1
        applicant.poke()
