"""Orders the keys that wait for a turn: by priority, by turns among groups, and then by age.

Keys with the same `Route` share a *lane*, in which they are sorted by time. So choosing the next
key compares only the fronts of lanes, however long the lanes are. A lane keeps its front in memory,
and remembers where the rest begins in the database. There is no I/O here.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace
from itertools import count
from math import inf
from typing import TypeAlias

from ripresa.store.s3.layout import Route

# The time from which a key needs a turn, a number that orders equal times, and the key.
Place: TypeAlias = tuple[float, int, str]

NOWHERE: Place = (inf, 0, "")

# A heap is rebuilt once it has this many stale entries, beyond one for each live entry.
_STALE_ENTRIES = 64


@dataclass(slots=True, eq=False)
class _Group:
    ticket: int  # Among groups of equal priority, the one with the lowest ticket goes next.
    lanes: dict[Route, "Lane"] = field(default_factory=dict)


class Lane:
    __slots__ = ("_heap", "group", "is_ready", "latest", "route", "times", "unread", "wakes_at")

    def __init__(self, route: Route, group: _Group) -> None:
        self.route, self.group = route, group
        self.times: dict[str, float] = {}
        self._heap: list[Place] = []  # over `times`, with stale entries too
        self.latest = -inf  # No time in `times` is later than this.
        # Each timer of this lane that comes before `unread` is in `times`, unless it is held.
        self.unread = NOWHERE
        self.is_ready = False
        self.wakes_at = inf

    def front(self) -> Place:
        heap = self._heap
        while heap and self.times.get(heap[0][2]) != heap[0][0]:
            heappop(heap)
        return min(heap[0], self.unread) if heap else self.unread

    def push(self, place: Place) -> None:
        at, _, key = place
        self.latest = max(self.latest, at) if self.times else at
        self.times[key] = at
        heappush(self._heap, place)
        if len(self._heap) > 2 * len(self.times) + _STALE_ENTRIES:
            live = {each[2]: each for each in self._heap if self.times.get(each[2]) == each[0]}
            self._heap = sorted(live.values())


class Lanes:
    """Each lane is either asleep until the time of its front, or ready to be chosen."""

    def __init__(self) -> None:
        self._groups: dict[tuple[int, str], _Group] = {}
        self._lane_of: dict[str, Lane] = {}
        self._numbers = count()  # for tickets, and to break ties in the heaps
        self._asleep: list[tuple[float, int, Lane]] = []
        self._most_asleep = _STALE_ENTRIES
        # For each need, a heap by priority and ticket. An entry's ticket may be out of date.
        self._ready: defaultdict[str, list[tuple[int, int, bool, int, Lane]]]
        self._ready = defaultdict(list)

    def lane(self, route: Route) -> Lane:
        priority, name = route.priority, route.group
        if (group := self._groups.get((priority, name))) is None:
            group = self._groups[priority, name] = _Group(next(self._numbers))
        if (lane := group.lanes.get(route)) is None:
            lane = group.lanes[route] = Lane(route, group)
        return lane

    def time_of(self, key: str) -> float:
        """The time at which a key is in its lane, or infinity if it is not in memory."""
        lane = self._lane_of.get(key)
        return inf if lane is None else lane.times[key]

    def add(self, lane: Lane, place: Place) -> None:
        """Put a key in a lane, unless it waits already from a time that is no later."""
        at, _, key = place
        if at < self.time_of(key):
            self.remove(key)
            self._lane_of[key] = lane
            lane.push(place)
            self._wake_by(lane, at)

    def add_unread(self, lane: Lane, place: Place) -> None:
        """Note a timer that stays in the database until its lane has got that far."""
        lane.unread = min(lane.unread, place)
        self._wake_by(lane, place[0])

    def remove(self, key: str) -> None:
        if (lane := self._lane_of.pop(key, None)) is not None:
            del lane.times[key]

    def next_lane(self, now: float, offers: set[str] | None) -> Lane | None:
        """The lane whose front goes next, or None if nothing that is offered is due."""
        while self._asleep and self._asleep[0][0] <= now:
            at, number, lane = heappop(self._asleep)
            if lane.wakes_at == at:
                lane.is_ready, lane.wakes_at = True, inf
                priority, _, needs, is_new = lane.route
                heappush(self._ready[needs], (-priority, lane.group.ticket, is_new, number, lane))
        offered = set(self._ready) if offers is None else self._ready.keys() & offers
        firsts = [first for needs in offered if (first := self._first_ready(needs, now))]
        return min(firsts, key=_rank, default=None)

    def end_turn(self, lane: Lane) -> None:
        """Send the lane's group to the back, behind the other groups of its priority."""
        lane.group.ticket = next(self._numbers)

    def _first_ready(self, needs: str, now: float) -> Lane | None:
        heap = self._ready[needs]
        while heap:
            rank, ticket, is_new, number, lane = heap[0]
            if (front := lane.front())[0] > now:
                heappop(heap)
                lane.is_ready = False
                if front == NOWHERE:
                    self._forget(lane)
                else:
                    self._wake_by(lane, front[0])
            elif ticket != lane.group.ticket:
                heapreplace(heap, (rank, lane.group.ticket, is_new, number, lane))
            else:
                return lane
        del self._ready[needs]
        return None

    def _wake_by(self, lane: Lane, at: float) -> None:
        if lane.is_ready or lane.wakes_at <= at:
            return
        lane.wakes_at = at
        heappush(self._asleep, (at, next(self._numbers), lane))
        if len(self._asleep) > self._most_asleep:
            live = {each[2]: each for each in self._asleep if each[2].wakes_at == each[0]}
            self._asleep = sorted(live.values())
            self._most_asleep = 2 * len(live) + _STALE_ENTRIES

    def _forget(self, lane: Lane) -> None:
        del lane.group.lanes[lane.route]
        if not lane.group.lanes:
            del self._groups[lane.route.priority, lane.route.group]


def _rank(lane: Lane) -> tuple[int, int, bool, Place]:
    return -lane.route.priority, lane.group.ticket, lane.route.is_new, lane.front()
