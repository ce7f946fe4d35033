"""Keeps a worker up to date on whether its store has been restored, or moved away."""

from ripresa.core.turn import Restores
from ripresa.protocol.errors import Fenced
from ripresa.store.contract import Store
from ripresa.store.origin import read_origin
from ripresa.worker.state import WorkerState


class OriginWatch:
    def __init__(self, store: Store, state: WorkerState) -> None:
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

    async def found_data(self) -> None:
        """Call this on reading an instance or a message, before any turn is taken with it.

        The store may have been empty when the worker started, and have been restored since.
        """
        if self._may_be_empty:
            await self.refresh()
            self._may_be_empty = False
