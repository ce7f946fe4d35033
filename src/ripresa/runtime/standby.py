"""A second worker in the same process, which serves while the first one's event loop is blocked.

It has a thread, a loop and a connection to the store of its own, and is a worker like any other. It
fires timers, takes new runs and runs blocking steps. It does not offer async handlers, since those
may use clients that belong to the app's loop. Their steps are routed like any that a worker lacks.
"""

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from ripresa.protocol.errors import RipresaError
from ripresa.util import loops
from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

_LOOK_SECONDS = 0.05
# It stays until the first loop has not been blocked for this long, since blocks tend to recur.
_CALM_SECONDS = 5.0


class _Opened(Protocol):
    @property
    def worker(self) -> Worker: ...


class Standby:
    def __init__(
        self, first: Worker, new_runtime: Callable[[], AbstractAsyncContextManager[_Opened]]
    ) -> None:
        self._first = first
        self._new_runtime = new_runtime
        self._variables = contextvars.copy_context()  # its steps see what the first worker's do
        # The thread of an earlier block may still be waiting for its steps to end.
        self._threads: list[threading.Thread] = []
        self._is_serving = False

    def step_in(self) -> None:
        """Start serving, unless it already is. The watchdog's thread calls this."""
        if self._is_serving or self._first.is_draining:
            return
        self._is_serving = True
        run = self._variables.copy().run
        thread = threading.Thread(None, run, "ripresa-standby", [self._run], daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    async def wait_closed(self) -> None:
        """It closes by itself once the first worker is stopping, with the same grace."""
        while any(thread.is_alive() for thread in self._threads):
            await asyncio.sleep(_LOOK_SECONDS)

    def _run(self) -> None:
        try:
            loops.run(self._serve())
        except RipresaError as error:
            log.warning("no standby worker can serve while the event loop is blocked: %s", error)

    async def _serve(self) -> None:
        first, clock, has_opened = self._first, asyncio.get_running_loop().time, False
        try:
            async with self._new_runtime() as runtime:
                has_opened, worker = True, runtime.worker
                blocked, blocked_at = first.executor.blocked.seconds, clock()
                while clock() < blocked_at + _CALM_SECONDS and not self._must_stop():
                    await asyncio.sleep(_LOOK_SECONDS)
                    if first.executor.blocked.seconds != blocked:
                        blocked, blocked_at = first.executor.blocked.seconds, clock()
                self._is_serving = False
                # Closing would interrupt its steps, so first they get all the time that they need.
                worker.wind_down()
                while worker.executor.attempts and not self._must_stop():
                    await asyncio.sleep(_LOOK_SECONDS)
        finally:
            if not has_opened:
                self._is_serving = False

    def _must_stop(self) -> bool:
        first = self._first
        return first.is_draining or first.stopping or first.loop.is_closed()
