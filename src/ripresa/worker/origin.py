"""Keeps a worker up to date on what its store says of itself, as that it was restored or moved."""

from ripresa.core.turn import Restores
from ripresa.protocol.errors import Fenced
from ripresa.store.contract import News, Store
from ripresa.store.origin import read_origin
from ripresa.store.pace import Pace
from ripresa.worker.fairness import may_change_fair_by, read_fair_by
from ripresa.worker.state import WorkerState

# Some stores always say that anything may have changed, so the reads that news causes are paced.
_READ_GAP_SECONDS = 5.0
_READS_AT_ONCE = 8


class OriginWatch:
    def __init__(self, store: Store, state: WorkerState, has_own_fair_by: bool) -> None:
        self._has_own_fair_by = has_own_fair_by
        self._store = store
        self._state = state
        self._may_be_empty = True
        self._reads = Pace(_READ_GAP_SECONDS, _READS_AT_ONCE)
        self.is_stale = False  # whether news has come that calls for `follow_fair_by`

    def take(self, news: News | None) -> None:
        """A run that is started under an outdated `fair_by` waits behind other tenants' runs."""
        if self._has_own_fair_by or self.is_stale or not may_change_fair_by(news):
            return
        if (now := self._state.loop.time()) >= self._reads.next_at:
            self._reads.count(now)
            self.is_stale = True

    async def refresh(self) -> None:
        """Raises `Fenced` if the store has been moved.

        Call it after renewing the lease. A move marks the store and then looks for live workers, so
        either the move sees this worker or this worker sees the mark.
        """
        origin = await read_origin(self._store)
        if origin.moved:
            raise Fenced(
                "this store has been moved with `ripresa backup --move`: use the store that the"
                " file was restored into, or give the move up with `ripresa reopen`"
            )
        if origin.restores > self._state.restores.times:
            self._state.restores = Restores(origin.restores, self._state.clock())
        await self.follow_fair_by()

    async def follow_fair_by(self) -> None:
        self.is_stale = False
        if not self._has_own_fair_by:
            self._state.fair_by = await read_fair_by(self._store, self._state.clock())

    async def found_data(self) -> None:
        """Call this on reading an instance or a message, before any turn is taken with it.

        The store may have been empty when the worker started, and have been restored since.
        """
        if self._may_be_empty:
            await self.refresh()
            self._may_be_empty = False
