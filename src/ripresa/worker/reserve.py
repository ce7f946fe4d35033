"""How many runs a worker keeps waiting for one pool of slots, and which ones."""

from collections import Counter
from math import inf

from ripresa.worker.actor import Actor
from ripresa.worker.capacity import Slots

# The reserve is about as many runs as get a slot in this time, so quick steps cause no hand-backs.
# A surplus has to last this long too, which gives a new backlog time to show its pace.
_SECONDS = 0.25
# However slow the steps are, one run is kept ready for this many slots.
_SLOTS_PER_RUN = 16
_LEAST_RUNS = 2
# The first run of up to this many groups stays in any case, so that its turn is not missed.
_MOST_GROUPS = 32
# After a wait, the pool goes on limiting claims for this long, since its slots may free in bursts.
_TIGHT_SECONDS = 2.0


class Reserve:
    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self._least = max(slots.capacity // _SLOTS_PER_RUN, _LEAST_RUNS)
        self._size = self._least
        self._waited_at = -inf
        self._surplus_since = inf
        self._measured_at = -inf
        self._releases_measured = self._releases_seen = 0

    @property
    def room(self) -> int:
        """How many more runs that need this pool the worker can use."""
        return self.slots.free + self._size - len(self.slots.waiting)

    def is_tight(self, now: float) -> bool:
        if self.slots.waiting:
            self._waited_at = now
        return now < self._waited_at + _TIGHT_SECONDS

    def has_moved(self) -> bool:
        """Whether a slot has come free since the last call."""
        before, self._releases_seen = self._releases_seen, self.slots.releases
        return before != self._releases_seen

    def surplus(self, now: float) -> list[Actor]:
        """The waiting runs that should go back to the store: those whose turns come last."""
        self._measure(now)
        if not self.slots.waiting:
            self._surplus_since = inf
        if len(self.slots.waiting) <= self._size:
            return []
        self._surplus_since = min(self._surplus_since, now)
        if now < self._surplus_since + _SECONDS:
            return []

        places = {
            each: place for each, place in self.slots.waiting.items() if isinstance(each, Actor)
        }
        ahead: Counter[tuple[int, str]] = Counter()
        ranks: dict[Actor, tuple[int, int]] = {}
        for actor in sorted(places, key=_seniority):
            place = places[actor]
            ranks[actor] = -place.priority, ahead[place.priority, place.group]
            ahead[place.priority, place.group] += 1
        # Of more groups than can stay, those that have gone longest without a slot do. By seniority
        # alone, the groups with the oldest backlogs would keep all the others out.
        served = self.slots.served
        in_order = sorted(ranks, key=lambda each: (ranks[each], served.get(places[each].group, 0)))
        groups = sum(ranks[each] == ranks[in_order[0]] for each in in_order[:_MOST_GROUPS])
        return in_order[max(self._size, groups) :]

    def _measure(self, now: float) -> None:
        if (elapsed := now - self._measured_at) >= _SECONDS:
            released = self.slots.releases - self._releases_measured
            # Slow steps that began together also end together, and that is not a pace.
            pace = max(released - self.slots.capacity, 0) * _SECONDS / elapsed
            self._size = max(int(pace), self._least)
            self._measured_at, self._releases_measured = now, self.slots.releases


def _seniority(actor: Actor) -> tuple[int, float]:
    """A run that has come further stays in preference, since it would cost more to replay."""
    head = actor.head
    return (0, inf) if head is None else (-head.steps, head.created_at)
