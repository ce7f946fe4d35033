"""A thread pool for blocking capabilities.

The standard executor wakes a thread for every job, and keeps the process alive for a job that
hangs. Here a thread is woken only when all the others are busy with a job, so a burst of quick jobs
costs one wake-up in each direction.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from ripresa.util import forks

_IDLE_SECONDS = 30.0

Done: TypeAlias = Callable[[Any, BaseException | None], None]


class Threads:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._lock = threading.Lock()
        self._jobs: deque[tuple[Callable[[], Any], Done]] = deque()
        self._results: list[Callable[[], None]] = []
        # Each idle thread is blocked on one of these locks, and releasing it wakes the thread.
        self._idle: list[threading.Lock] = []
        self._one_is_waking = False
        self._closed = False
        self.fork_depth = forks.depth

    def submit(self, job: Callable[[], Any], done: Done) -> None:
        """Run `job` in a thread, then `done(value, error)` on the loop."""
        self._jobs.append((job, done))
        self._wake_one()

    def hand_back(self, call: Callable[[], None]) -> None:
        """From any thread, have the loop make a call, in order with the results of jobs."""
        with self._lock:
            self._results.append(call)
            first = len(self._results) == 1
        if first:
            with suppress(RuntimeError):  # the loop has closed, and nobody is waiting
                self._loop.call_soon_threadsafe(self._deliver)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_one(self) -> None:
        """Wake or start a thread for the queued jobs, unless one is on its way already."""
        with self._lock:
            if self._one_is_waking or not self._jobs:
                return
            self._one_is_waking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            threading.Thread(target=self._serve, name="ripresa-capability", daemon=True).start()
        # The system allows no more threads, so the jobs wait for an existing one.
        except RuntimeError:
            self._one_is_waking = False

    def _serve(self) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        while True:
            self._one_is_waking = False
            while self._run_next():
                pass
            with self._lock:
                if self._closed:
                    return
                if self._jobs:
                    continue
                self._idle.append(wakeup)
            if not wakeup.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if wakeup in self._idle:
                        self._idle.remove(wakeup)
                        return
                # It was woken just as its wait timed out, so it takes that wake-up.
                wakeup.acquire()

    def _run_next(self) -> bool:
        try:
            job, done = self._jobs.popleft()
        except IndexError:
            return False
        if self._jobs:
            self._wake_one()
        value = error = None
        try:
            value = job()
        except BaseException as raised:
            error = raised
        if forks.depth != self.fork_depth:
            forks.exit_child(error)
        self.hand_back(partial(done, value, error))
        return True

    def _deliver(self) -> None:
        with self._lock:
            results, self._results = self._results, []
        for call in results:
            call()
