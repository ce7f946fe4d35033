"""Counts the writes to the shards that this process serves, for those who wait for one."""

import asyncio
from contextlib import suppress

from ripresa.store.pace import Pace

# A worker looks again this soon after its own writes, and after each look at a busy process.
POLL_SECONDS = 0.05
# After a lull this many looks go without that pause, which is enough to follow a short run.
BURST = 16
_WATCH_SECONDS = 10.0


class News:
    def __init__(self, own_client: str) -> None:
        self._own_client = own_client
        self._loop = asyncio.get_running_loop()
        self._count = 0
        self._author = ""  # the client that wrote last
        self._count_before_author = 0
        self._written = asyncio.Event()
        self._rung = asyncio.Event()
        self._rings = Pace(POLL_SECONDS, BURST)
        self._soon: asyncio.TimerHandle | None = None
        self._soon_at = 0.0
        self._is_closed = False

    def wrote(self, client: str) -> None:
        if client != self._author:
            self._author, self._count_before_author = client, self._count
        self._count += 1
        self._written.set()
        self.ring(at_once=client != self._own_client)

    def ring(self, at_once: bool) -> None:
        """End this process's `wait`: soon, or at once if it has been quiet."""
        now = self._loop.time()
        at = max(now, self._rings.next_at) if at_once else now + POLL_SECONDS
        if self._soon is None or at < self._soon_at:
            if self._soon is not None:
                self._soon.cancel()
            self._soon, self._soon_at = self._loop.call_at(at, self._ring), at

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()

    async def wait_for_others(self, client: str, seen: int) -> int:
        """Wait until the count of others' writes is no longer `seen`, and return it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS):
                while self._count_for(client) == seen and not self._is_closed:
                    self._written.clear()
                    await self._written.wait()
        return self._count_for(client)

    def close(self) -> None:
        self._is_closed = True
        self._written.set()

    def _count_for(self, client: str) -> int:
        return self._count_before_author if client == self._author else self._count

    def _ring(self) -> None:
        self._soon = None
        self._rings.count(self._loop.time())
        self._rung.set()
