"""Keeps a worker up to date on what its store says of itself, as that it was restored or moved."""

from ripresa.core.turn import Restores
from ripresa.protocol.errors import Fenced
from ripresa.store.contract import Store
from ripresa.store.origin import read_origin
from ripresa.worker.fairness import read_fair_by
from ripresa.worker.state import WorkerState


class OriginWatch:
    def __init__(self, store: Store, state: WorkerState, has_own_fair_by: bool) -> None:
        self._has_own_fair_by = has_own_fair_by
        self._store = store
        self._state = state
        self._may_be_empty = True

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
        if not self._has_own_fair_by:
            self._state.fair_by = await read_fair_by(self._store, self._state.clock())

    async def found_data(self) -> None:
        """Call this on reading an instance or a message, before any turn is taken with it.

        The store may have been empty when the worker started, and have been restored since.
        """
        if self._may_be_empty:
            await self.refresh()
            self._may_be_empty = False
