"""What the requests to one server share."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ripresa.app.config import ServerSettings
from ripresa.client.run import Run
from ripresa.core.run.report import RunReport
from ripresa.runtime.runtime import Runtime
from ripresa.server.access import confinement
from ripresa.server.open_approvals import OpenApprovals
from ripresa.util.cache import Cache

T = TypeVar("T")

_CACHED_STEPS = 400_000
# Each run counts as at least this many steps, since even a few may have large results.
_LEAST_STEPS = _CACHED_STEPS // 128


class Service:
    def __init__(self, runtime: Runtime, settings: ServerSettings) -> None:
        self.runtime = runtime
        self.settings = settings
        self.tokens = runtime.tokens
        self.confinement = confinement(settings.expose)
        self.approvals = OpenApprovals(runtime)
        self.closing = False
        self._waits: dict[asyncio.Timeout, Callable[[], Awaitable[bool]]] = {}
        self._reading: Cache[str, Run] = Cache(_CACHED_STEPS)

    async def report(self, id: str) -> RunReport:
        """A run's report. Recent handles are kept, so asking again reads only what is new."""
        run = self._reading.get(id) or await self.runtime.get(id)
        report = await run.report()
        self._reading.put(id, run, max(len(report.history.steps), _LEAST_STEPS))
        return report

    async def wait_for(
        self, work: Awaitable[T], seconds: float, is_over: Callable[[], Awaitable[bool]]
    ) -> T:
        """Raises `TimeoutError` after that long, or when a sweep finds that the wait is over."""
        async with asyncio.timeout(seconds) as timeout:
            self._waits[timeout] = is_over
            try:
                return await work
            finally:
                del self._waits[timeout]

    async def sweep(self) -> None:
        """End the waits whose calls are over.

        This runs periodically for all of them, since a task to watch each would slow quick
        requests.
        """
        for timeout, is_over in list(self._waits.items()):
            if await is_over() and timeout in self._waits and not timeout.expired():
                timeout.reschedule(0)
