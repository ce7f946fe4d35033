"""The order of the requests that wait in a queue.

Requests with the same priority, group and share form a *lane*, in which the oldest goes first. A
*share* is one value of the label that the limit is counted by. Lanes of a higher priority go first,
and lanes of equal priority take turns. No operation costs more than the logarithm of the backlog,
however many shares are at their limit.
"""

from collections import OrderedDict
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from ripresa.core.checkpoint.base import Table
from ripresa.protocol.messages import Acquire

# The heaps are built again once they have this many more outdated places than there are lanes.
_SLACK_PLACES = 64


class _Place(NamedTuple):
    """A lane's place in the order. It is outdated once the lane has another ticket, or is empty."""

    rank: int  # This is the negated priority, since a heap gives its smallest item first.
    ticket: int
    lane: str
    share: str


class Line:
    def __init__(self, waiting: Table[Acquire], tickets: Table[int], label: str) -> None:
        self._waiting = waiting
        # A lane draws a ticket when it forms and after each of its turns. The tickets are stored,
        # so that a queue which is loaded for every grant still lets its lanes take turns.
        self._tickets = tickets
        self._last_ticket = max(tickets.values(), default=0)
        self._label = label
        self._lanes: dict[str, OrderedDict[str, None]] = {}
        self._open: list[_Place] = []
        # The lanes that were passed over because their share was full, in a heap for each share.
        self._passed: dict[str, list[_Place]] = {}
        self._outdated = 0
        for asked in waiting.values():
            self._lanes.setdefault(self._lane_of(asked), OrderedDict())[asked.holder] = None
        # The stored tickets do not fit the lanes if the limit is now counted by another label.
        for lane in [lane for lane in tickets if lane not in self._lanes]:
            del tickets[lane]
        for lane in self._lanes:
            if lane not in tickets:
                self._draw_ticket(lane)
        self.reopen_all()

    def add(self, asked: Acquire) -> None:
        self._waiting[asked.holder] = asked
        lane = self._lane_of(asked)
        is_new = lane not in self._lanes
        self._lanes.setdefault(lane, OrderedDict())[asked.holder] = None
        if is_new:
            self._draw_ticket(lane)
            heappush(self._open, self._place_of(lane))

    def remove(self, holder: str, *, had_turn: bool = False) -> Acquire:
        """Take a request out. If it `had_turn`, the rest of its lane goes behind the others."""
        asked = self._waiting.pop(holder)
        lane = self._lane_of(asked)
        del self._lanes[lane][holder]
        if not self._lanes[lane]:
            del self._lanes[lane], self._tickets[lane]
            self._outdated += 1
        elif had_turn and len(self._lanes) > 1:
            self._draw_ticket(lane)
            heappush(self._open, self._place_of(lane))
            self._outdated += 1
        if self._outdated > len(self._lanes) + _SLACK_PLACES:
            self.reopen_all()
        else:
            self.reopen(asked.labels.get(self._label, ""))
        return asked

    def first(self, has_room: Callable[[str], bool]) -> Acquire | None:
        """The next request whose share has room. A full share is skipped until it is reopened."""
        while self._open:
            place = self._open[0]
            is_current = self._is_current(place)
            if is_current and has_room(place.share):
                return self._front_of(place.lane)
            heappop(self._open)
            if is_current:
                heappush(self._passed.setdefault(place.share, []), place)
        return None

    def reopen(self, share: str) -> None:
        """A share may have room again, so its best lane goes back to its place in the order.

        Each request that leaves the line reopens its share too, which brings back the next lane.
        """
        passed = self._passed.pop(share, None)
        while passed:
            place = heappop(passed)
            if self._is_current(place):
                heappush(self._open, place)
                break
        if passed:
            self._passed[share] = passed

    def reopen_all(self) -> None:
        self._open = [self._place_of(lane) for lane in self._lanes]
        heapify(self._open)
        self._passed, self._outdated = {}, 0

    def _lane_of(self, asked: Acquire) -> str:
        # The group's length keeps the group apart from the share, whatever characters they have.
        share = asked.labels.get(self._label, "")
        return f"{asked.priority}/{len(asked.group)}/{asked.group}{share}"

    def _front_of(self, lane: str) -> Acquire:
        return self._waiting[next(iter(self._lanes[lane]))]

    def _place_of(self, lane: str) -> _Place:
        front = self._front_of(lane)
        return _Place(-front.priority, self._tickets[lane], lane, front.labels.get(self._label, ""))

    def _is_current(self, place: _Place) -> bool:
        return self._tickets.get(place.lane) == place.ticket

    def _draw_ticket(self, lane: str) -> None:
        self._last_ticket += 1
        self._tickets[lane] = self._last_ticket
