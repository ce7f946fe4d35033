"""Decides when this process looks for work, and when it notifies the others that they should."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from math import inf

from ripresa.store.postgres.clock import Clock

# However busy the store, a process notifies, and looks for work, at most once in this long.
_GAP_SECONDS = 0.01
# Polling finds what no notification announces, such as a dead worker. It slows down when idle.
_QUICKEST_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 0.5


class News:
    def __init__(self, clock: Clock, notify: Callable[[], None]) -> None:
        self._clock = clock
        self._notify = notify
        self._loop = asyncio.get_running_loop()
        self._look_at = inf  # these three are on the loop's clock
        self._looked_at = self._told_at = self._loop.time() - _GAP_SECONDS
        self._moved = asyncio.Event()
        self._poll_seconds = _QUICKEST_POLL_SECONDS
        self._telling: asyncio.TimerHandle | None = None

    async def wait(self) -> None:
        self._look_within(self._poll_seconds)
        self._poll_seconds = min(2 * self._poll_seconds, _SLOWEST_POLL_SECONDS)
        with suppress(TimeoutError):
            while True:
                self._moved.clear()
                async with asyncio.timeout_at(max(self._look_at, self._looked_at + _GAP_SECONDS)):
                    await self._moved.wait()
        self._look_at, self._looked_at = inf, self._loop.time()

    def arrived(self) -> None:
        """Another process has sent a notification, so look for work at once."""
        self._poll_seconds = _QUICKEST_POLL_SECONDS
        self._look_within(0)

    def expect(self, due_at: float) -> None:
        """Look for work no later than `due_at`, a time on the database's clock."""
        self._look_within(due_at - self._clock.now())

    def tell(self) -> None:
        """Notify the other processes soon. Calls in quick succession share one notification."""
        if self._telling is None:
            self._telling = self._loop.call_at(self._told_at + _GAP_SECONDS, self._tell_now)
            self._poll_seconds = _QUICKEST_POLL_SECONDS
            self._look_within(_QUICKEST_POLL_SECONDS)

    def flush(self) -> None:
        if self._telling is not None:
            self._telling.cancel()
            self._tell_now()

    def close(self) -> None:
        if self._telling is not None:
            self._telling.cancel()

    def _tell_now(self) -> None:
        self._telling, self._told_at = None, self._loop.time()
        self._notify()

    def _look_within(self, seconds: float) -> None:
        if (at := self._loop.time() + seconds) < self._look_at:
            self._look_at = at
            self._moved.set()
