"""The signals and requests that a run has received, and the waits that would take them."""

from collections import deque
from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple, TypeAlias

from ripresa.protocol.journal import Requested, Signalled
from ripresa.protocol.messages import Address

# The op that takes a signal, and the signal's name.
_Topic: TypeAlias = tuple[str, str]


class Unread(NamedTuple):
    order: int  # of arrival; several may share a time
    at: float
    signal: Signalled


class Mailbox:
    def __init__(self, known_ids: Iterable[str]) -> None:
        self.ids = dict.fromkeys(known_ids)  # of the signals so far, oldest first
        self.askers: dict[str, Address] = {}  # of requests that were taken and not answered
        self.holds = 0  # while there is one, what is unread stays so, for the next generation
        self._unread: dict[_Topic, deque[Unread]] = {}
        self._waits: dict[_Topic, dict[int, None]] = {}
        self._arrivals = count()

    def add(self, signal: Signalled, at: float) -> None:
        op = "wait_signal" if signal.asker is None else "wait_request"
        queue = self._unread.setdefault((op, signal.name), deque())
        queue.append(Unread(next(self._arrivals), at, signal))
        if signal.id and signal.asker is None:
            self.ids[signal.id] = None

    def open_wait(self, wait: Requested) -> None:
        self._waits.setdefault((wait.op, wait.target), {})[wait.step] = None

    def close_wait(self, wait: Requested) -> None:
        waits = self._waits[wait.op, wait.target]
        del waits[wait.step]
        if not waits:
            del self._waits[wait.op, wait.target]

    def next_delivery(self) -> tuple[Unread, int] | None:
        """The oldest signal that is waited for, and the step that has waited longest for it."""
        if self.holds or not (self._unread and self._waits):
            return None
        wanted = self._unread.keys() & self._waits.keys()
        pairs = ((self._unread[topic][0], next(iter(self._waits[topic]))) for topic in wanted)
        return min(pairs, default=None)

    def take(self, wait: Requested) -> None:
        queue = self._unread[wait.op, wait.target]
        signal = queue.popleft().signal
        if not queue:
            del self._unread[wait.op, wait.target]
        if signal.asker is not None:
            self.askers[signal.id] = signal.asker

    def unread(self) -> list[Signalled]:
        return [each.signal for each in sorted(chain.from_iterable(self._unread.values()))]

    def forget_requests(self) -> None:
        self.askers.clear()
        self._unread = {t: queue for t, queue in self._unread.items() if t[0] == "wait_signal"}
