"""The blocking style, in which an operation suspends its caller until there is a result.

The run and each of its branches execute in a greenlet, called a fiber here.
"""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import CoroutineType
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet

from ripresa.guests.python.run import SCOPE, GuestRun, Resume, Scope, Wait

# CPython maps 16 KiB for each greenlet's frames, so further branches wait until a fiber is free.
# The steps that a run requests depend on this number, so changing it would break replay.
_MOST_FIBERS = 10_000
_SPARE_FIBERS = 64
_THROWS_TO_DROP = 100

# These fibers caught every attempt to end them. Freeing one would run it again, so they are kept.
_undying: list[greenlet] = []


class Blocking:
    """Implements `Style` for one run."""

    awaits = False

    def __init__(self, run: GuestRun, spare: list[greenlet]) -> None:
        self._run = run
        # All runs share the idle fibers, because a new greenlet costs two system calls.
        self._spare = spare
        self.fibers: dict[greenlet, None] = {}

    def perform(self, wait: Wait) -> Any:
        fiber = getcurrent()
        # The caller is a finalizer, which has no fiber that could wait.
        if fiber not in self.fibers or self._run.collecting:
            raise GreenletExit
        ready = self._run.ready
        wait.begin(lambda value, error: ready.append(partial(fiber.switch, value, error)))
        value, error = _yield(fiber)
        if error is not None:
            raise error
        return value

    def launch(self, scope: Scope, fn: Callable[[], Any], context: Context, done: Resume) -> None:
        def checked(value: Any, error: BaseException | None) -> None:
            if isinstance(value, CoroutineType):
                value.close()
                error = TypeError("an async branch needs `async def run(ctx)`")
            done(value, error)

        self.start(scope, fn, context.copy(), checked)

    def start(self, scope: Scope, fn: Callable[[], Any], context: Context, done: Resume) -> None:
        if self._spare:
            fiber = self._spare.pop()
        else:
            fiber = greenlet(_serve)
            fiber.switch()
        fiber.gr_context = context
        self.fibers[fiber] = None
        fiber.switch(self, scope, fn, done)

    def work(self, scope: Scope, fn: Callable[[], Any], done: Resume) -> bool:
        """Run one job inside a fiber. Return whether the fiber is kept for another job."""
        SCOPE.set(scope)
        value = error = None
        try:
            value = fn()
        except MemoryError:
            self._run.exhaust()
        except BaseException as raised:
            error = raised
        fiber = getcurrent()
        del self.fibers[fiber]
        if self._run.active:
            done(value, error)
        if len(self._spare) >= _SPARE_FIBERS:
            return False
        fiber.gr_context = None
        self._spare.append(fiber)
        return True

    def crowded(self) -> bool:
        return len(self.fibers) >= _MOST_FIBERS

    def interrupt(self, scope: Scope, always: bool = False) -> None:
        """Do nothing, since a fiber can only wait for an operation, which is cancelled directly."""

    def close(self) -> None:
        for fiber in list(self.fibers):
            for _ in range(_THROWS_TO_DROP):
                fiber.throw()
                if fiber not in self.fibers:
                    break
            else:
                _undying.append(fiber)


def _serve() -> None:
    while Blocking.work(*_yield(getcurrent())):
        pass


def _yield(fiber: greenlet) -> Any:
    assert fiber.parent is not None
    return fiber.parent.switch()
