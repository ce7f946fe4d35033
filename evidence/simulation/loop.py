"""Virtual time. Each simulated process has an event loop, and one timeline runs them all."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from random import Random
from typing import Any

_EPOCH = 1_800_000_000.0
# A loop with work to do gets the processor within this time, so loops interleave by the seed.
_SCHEDULING_SECONDS = 0.0002


class Timeline:
    def __init__(self, random: Random) -> None:
        self.now = 0.0
        self.random = random
        self.loops: list[Loop] = []
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def clock(self) -> float:
        return _EPOCH + self.now

    def at(self, moment: float, event: Callable[[], object]) -> None:
        heappush(self._events, (moment, next(self._order), event))

    def run_until(self, done: Callable[[], object]) -> None:
        while not done():
            moment, _, event = heappop(self._events)
            self.now = max(self.now, moment)
            event()

    def close(self) -> None:
        for loop in self.loops:
            loop.close()
        self._events.clear()


# The base only satisfies asyncio's checks: a loop here has no sockets, pipes or signals.
_AbstractLoop: Any = asyncio.AbstractEventLoop


class Loop(_AbstractLoop):  # type: ignore[misc]
    """Keeps asyncio's one promise about order: ready callbacks run first come, first served."""

    def __init__(self, timeline: Timeline, on_error: Callable[[BaseException], None]) -> None:
        self.tasks: list[asyncio.Task[Any]] = []
        self.frozen_until = 0.0
        self._timeline = timeline
        self._on_error = on_error
        self._ready: deque[asyncio.Handle] = deque()
        self._scheduled = False
        timeline.loops.append(self)

    @property
    def dead(self) -> bool:
        return self.frozen_until == inf

    def kill(self) -> None:
        """Like SIGKILL: nothing runs again, not even a `finally`."""
        self.frozen_until = inf

    def close(self) -> None:
        """Unwind the coroutines now, or the collector would, in the middle of another schedule."""
        self.kill()
        asyncio._set_running_loop(self)
        for task in self.tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            coroutine: Any = task.get_coro()
            with suppress(Exception, asyncio.CancelledError):
                while coroutine.cr_frame is not None:
                    coroutine.throw(asyncio.CancelledError())
        asyncio._set_running_loop(None)

    def time(self) -> float:
        return self._timeline.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = asyncio.Handle(callback, args, self, context)
        self._make_ready(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:
        return self.call_at(self._timeline.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        self._timeline.at(when, partial(self._make_ready, handle))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        self.tasks.append(task := asyncio.Task(coro, loop=self, **options))
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:
        async def call() -> Any:
            return func(*args)

        return self.create_task(call())

    def get_debug(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if "handle" in context:  # the others come from the collector, at no fixed time
            self._on_error(context["exception"])

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        pass

    def _make_ready(self, handle: asyncio.Handle) -> None:
        if not handle.cancelled():
            self._ready.append(handle)
            self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled and not self.dead:
            timeline, self._scheduled = self._timeline, True
            delay = timeline.random.random() * _SCHEDULING_SECONDS
            timeline.at(max(timeline.now, self.frozen_until) + delay, self._iterate)

    def _iterate(self) -> None:
        ready, now = self._ready, self._timeline.now
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(ready)):
                if self.frozen_until > now:
                    break
                if not (handle := ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
        self._scheduled = False
        if ready:
            self._schedule()
