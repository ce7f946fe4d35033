"""Tracks in memory which worker holds each instance, and which instances are due soon.

All workers are in this process, so a claim is never written: after a crash, what was claimed is
still due. The index of timers is read once, from front to back, a little ahead of the clock.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from ripresa.store.contract import LEASE_SECONDS
from ripresa.store.s3 import layout
from ripresa.store.s3.database import Database

_AHEAD_SECONDS = 60.0
_ROWS_AT_ONCE = 1000


class Agenda:
    def __init__(self) -> None:
        self.renewed_at: dict[str, float] = {}
        self.holders: dict[str, str] = {}
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        # How far the index has been read. Each timer before this is in `_soon`, unless it is held.
        self._read_to = layout.DUE
        self._soon: dict[str, float] = {}
        self._queue: list[tuple[float, str]] = []  # a heap over `_soon`, with stale entries too

    def live_holder(self, key: str, now: float) -> str | None:
        holder = self.holders.get(key)
        return holder if holder is not None and self._is_live(holder, now) else None

    def assign(self, key: str, holder: str | None, due_at: float | None = None) -> None:
        if (former := self.holders.pop(key, None)) is not None:
            self._held[former].remove(key)
        self._soon.pop(key, None)
        if holder is not None:
            self.holders[key] = holder
            self._held[holder].add(key)
        elif due_at is not None and layout.due_key(due_at, key) < self._read_to:
            self._expect(key, due_at)

    def free_the_dead(self, but: str, now: float) -> None:
        for worker in [each for each in self._held if each != but]:
            if not self._is_live(worker, now):
                for key in self._held.pop(worker):
                    del self.holders[key]
                    self._expect(key, 0.0)

    def is_due(self, key: str, due_at: float | None, now: float) -> bool:
        due_at = self._soon.get(key, due_at)
        return due_at is not None and due_at <= now and key not in self.holders

    def take_due(self, worker: str, now: float, limit: int) -> Iterator[str]:
        while limit and self._queue and self._queue[0][0] <= now:
            at, key = heappop(self._queue)
            if self._soon.get(key) == at:
                self.assign(key, worker)
                limit -= 1
                yield key

    def must_read(self, now: float) -> bool:
        has_plenty = len(self._soon) >= _ROWS_AT_ONCE
        return not has_plenty and self._read_to <= layout.due_key(now, "")

    async def read_on(self, database: Database, now: float) -> None:
        """Read the next part of the index of timers. The caller must have paused the writer."""
        end = max(self._read_to, layout.due_key(now + _AHEAD_SECONDS, ""))
        async for due, value in database.scan(self._read_to, end, _ROWS_AT_ONCE):
            self._read_to, key = due + b"\0", layout.key_in_due(due)
            if key not in self.holders and key not in self._soon:
                self._expect(key, layout.decode(value, float, f"the timer of {key}"))
                if len(self._soon) >= _ROWS_AT_ONCE:
                    return
        self._read_to = end

    def _is_live(self, worker: str, now: float) -> bool:
        return worker in self.renewed_at and now - self.renewed_at[worker] < LEASE_SECONDS

    def _expect(self, key: str, at: float) -> None:
        self._soon[key] = at
        heappush(self._queue, (at, key))
        if len(self._queue) > 2 * len(self._soon) + _ROWS_AT_ONCE:
            self._queue = [(at, key) for key, at in self._soon.items()]
            heapify(self._queue)
