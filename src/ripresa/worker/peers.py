"""The other workers that serve the store, read only when a turn has something for them."""

import asyncio
from collections.abc import Sequence

from ripresa.core.turn import Peer
from ripresa.protocol.checkpoints import FINISH_HOOK
from ripresa.store.contract import Store
from ripresa.worker import roster
from ripresa.worker.state import WorkerState

_CACHE_SECONDS = 1.0


class Peers:
    def __init__(self, store: Store, state: WorkerState) -> None:
        self._store = store
        self._state = state
        self._known: Sequence[Peer] = ()
        self._finish_hooks: list[str] = []
        self._expires_at = 0.0
        self._reads = 0  # How many have begun.
        self._known_from = 0  # The number of the read that `_known` comes from.
        self._lock = asyncio.Lock()

    async def get(self, fresh: bool) -> Sequence[Peer]:
        """With `fresh`, the answer comes from a read that began after this call did."""
        state, asked_after = self._state, self._reads
        if not fresh and state.loop.time() < self._expires_at:
            return self._known
        # The turns that ask while one read is under way all share the next.
        async with self._lock:
            if self._known_from <= asked_after:
                self._reads += 1
                found = await roster.serving_workers(self._store, state.clock())
                others = sorted((each for each in found if each.id != state.id), key=lambda w: w.id)
                self._known = [Peer(each.id, each.handlers, each.load.steps) for each in others]
                offered = (name for each in others for name in each.handlers)
                self._finish_hooks = [name for name in offered if name.startswith(FINISH_HOOK)]
                self._known_from, self._expires_at = self._reads, state.loop.time() + _CACHE_SECONDS
        return self._known

    async def finish_hooks(self) -> list[str]:
        await self.get(fresh=False)
        return self._finish_hooks
