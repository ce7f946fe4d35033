"""A thread that notices when the event loop is blocked, and limits the harm.

Async steps share the worker's loop, so one that makes a blocking call holds up all that is on it.
Meanwhile this thread keeps the lease, names the culprit in the log, and counts the lost time, which
is not charged to other steps' timeouts. Steps pay nothing for this: the thread sends the loop a
callback a few times a second, and looks at the loop's stack only if that has not run.
"""

import asyncio
import logging
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ripresa.protocol.errors import StoreError
from ripresa.store.contract import LEASE_SECONDS
from ripresa.worker.attempt import Attempt, current_ticket
from ripresa.worker.executor import Executor

log = logging.getLogger("ripresa")

# A loop that has been blocked for this long may never come back, so the lease is left to run out.
WEDGED_SECONDS = 300.0
_TICK_SECONDS = 0.1
_WARN_SECONDS = 1.0
_WARN_AGAIN_SECONDS = 30.0
_RENEW_SECONDS = LEASE_SECONDS / 10

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
_RUN_HANDLE = asyncio.Handle._run.__code__


@dataclass(slots=True)
class _Block:
    """One stretch of time in which the same task has kept the loop."""

    task: asyncio.Task[Any] | None
    began: float
    warn_at: float
    interrupt_at: float = 0.0


class Watchdog:
    def __init__(
        self, executor: Executor, prolong_lease: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        self._executor = executor
        self._prolong_lease = prolong_lease
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._ended = threading.Event()
        self._asked_at: float | None = None  # when the callback that has yet to run was sent
        self._block: _Block | None = None
        self._counted_to = 0.0
        self._renew_at = 0.0
        self._blocked_at_renewal = 0.0
        self._renewal: threading.Thread | None = None
        self._is_wedged = False
        # It is called in the watchdog's thread, whenever the log names a step that still blocks.
        self.on_block: Callable[[], None] = lambda: None

    @property
    def silent_seconds(self) -> float:
        """How long the loop has not answered. Any thread may ask."""
        asked_at = self._asked_at
        return 0.0 if asked_at is None else time.monotonic() - asked_at

    def start(self) -> None:
        threading.Thread(target=self._watch, name="ripresa-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        looked_at = time.monotonic()
        while not self._ended.wait(_TICK_SECONDS) and not self._loop.is_closed():
            now = time.monotonic()
            # A call that keeps the interpreter lock stops this thread too, until it has returned.
            was_stopped = now - looked_at > _WARN_SECONDS
            if self._loop.is_running() and (was_stopped or self._asked_at is not None):
                self._look(now, since=looked_at if was_stopped else None)
                self._keep_lease(now)
            if self._asked_at is None:
                self._asked_at, self._block = now, None
                self._is_wedged = False
                try:
                    self._loop.call_soon_threadsafe(self._answer)
                except RuntimeError:  # the loop has just closed
                    return
            looked_at = now

    def _answer(self) -> None:
        self._asked_at = None

    def _look(self, now: float, since: float | None) -> None:
        task, block = asyncio.current_task(self._loop), self._block
        if block is None or block.task is not task:
            began = since or now - _TICK_SECONDS
            block = self._block = _Block(task, began, warn_at=began + _WARN_SECONDS)
            if since is None:  # the loop may only be busy, with a different task at each look
                return
        frame = sys._current_frames().get(self._loop_thread)
        culprit = self._attempt_at(frame, task)

        # The block may have begun a tick before it was seen, and may last until the next look.
        lost = now + _TICK_SECONDS - max(self._counted_to, block.began - _TICK_SECONDS)
        self._counted_to = now + _TICK_SECONDS
        if culprit is not None:
            culprit.blocked_seconds += lost
        self._executor.blocked.seconds += lost

        if frame is not None and now >= block.warn_at and (culprit is not None or since is None):
            block.warn_at = now + _WARN_AGAIN_SECONDS
            _warn(culprit, frame, now - block.began)
            if culprit is not None and self._asked_at is not None:
                self.on_block()
        if culprit is not None and culprit.is_overdue and now >= block.interrupt_at:
            # Code that looks at its context gets a moment to stop by itself.
            culprit.set_cancellation()
            if block.interrupt_at:
                self._interrupt(task)
            block.interrupt_at = now + _WARN_SECONDS

    def _attempt_at(
        self, frame: FrameType | None, task: asyncio.Task[Any] | None
    ) -> Attempt | None:
        """The attempt whose code is running, which may be in a task that the attempt started."""
        attempts = self._executor.attempts.copy()
        # Before Python 3.12 a task does not tell its context, but the loop's own frame has it.
        context = task.get_context() if task and hasattr(task, "get_context") else None
        while context is None and frame is not None:
            if frame.f_code is _RUN_HANDLE:
                context = frame.f_locals["self"]._context
            frame = frame.f_back
        if context is None:
            return next((each for each in attempts.values() if task and each.task is task), None)
        ticket = context.get(current_ticket)
        attempt = attempts.get(ticket.idempotency_key) if ticket else None
        return attempt if attempt is not None and attempt.effect.ticket is ticket else None

    def _interrupt(self, task: asyncio.Task[Any] | None) -> None:
        """Cancel code that never awaits. The error is raised when it next runs a line of Python."""
        import ctypes  # It is slow to import, and rarely needed.

        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        thread, error = ctypes.c_ulong(self._loop_thread), ctypes.py_object(asyncio.CancelledError)
        if task is not None and self._asked_at and asyncio.current_task(self._loop) is task:
            raise_in(thread, error)
            if asyncio.current_task(self._loop) is not task:
                raise_in(thread, None)  # the task has just let go, so the error is taken back

    def _keep_lease(self, now: float) -> None:
        silent = self.silent_seconds
        if silent > WEDGED_SECONDS:
            if not self._is_wedged:
                log.error(
                    "the event loop has been blocked for %.0f s, so this worker gives up its lease"
                    " and other workers will take its runs; restart it",
                    silent,
                )
            self._is_wedged = True
            return
        # Many short blocks in a row can keep the worker from renewing, just as one long one does.
        blocked = self._executor.blocked.seconds
        is_due = max(silent, blocked - self._blocked_at_renewal) > _RENEW_SECONDS
        if is_due and now >= self._renew_at and not (self._renewal and self._renewal.is_alive()):
            self._renew_at, self._blocked_at_renewal = now + _RENEW_SECONDS, blocked
            # It has a thread of its own, so that a slow store does not stop the watch.
            self._renewal = threading.Thread(None, self._renew, "ripresa-renewal", daemon=True)
            self._renewal.start()

    def _renew(self) -> None:
        try:
            asyncio.run(asyncio.wait_for(self._prolong_lease(), _RENEW_SECONDS * 2))
        except (StoreError, TimeoutError) as error:
            reason = str(error) or "the store does not answer"
            log.warning("cannot renew the lease while the event loop is blocked: %s", reason)


def _warn(culprit: Attempt | None, frame: FrameType, seconds: float) -> None:
    stack = [(each.f_code, line) for each, line in traceback.walk_stack(frame)]
    places = [f"{code.co_filename}:{line} in {code.co_name}" for code, line in stack]
    # The innermost line is often in a library, and then the app's own line says more.
    own = next((place for place in places if not place.startswith(_LIBRARIES)), places[0])
    log.warning(
        "%s has blocked the event loop for %.0f s, at %s. Other async steps wait: await the"
        " call, or move it to a plain `def` or to `asyncio.to_thread`",
        f"{culprit.effect.name} of {culprit.recipient.key}" if culprit else "code outside any step",
        seconds,
        own if own == places[0] else f"{own} (now in {places[0]})",
    )
