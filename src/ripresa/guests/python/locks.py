"""`lock`: a step that takes entities, a scope for the section, and the release."""

from collections.abc import Callable
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from ripresa.guests.python.addresses import BY_ADDRESS
from ripresa.guests.python.run import SCOPE, GuestRun, GuestStep, Loss, Scope, Wait
from ripresa.protocol.hostapi import Abandon
from ripresa.protocol.operations import Lock


class Hold(Wait):
    """Stands among its branch's waits, so that dropping the branch releases the entities."""

    __slots__ = ()
    raises = False

    def cancel(self, reason: str, loss: Loss | None = None) -> None:
        """The section cleans up while it still holds them."""

    def drop(self) -> None:
        if self in self.scope.waits:
            del self.scope.waits[self]
            self.run.commands.append(Abandon(self.key))


class Section:
    """The context manager that `ctx.lock` gives. Each entry is a step of its own."""

    op = Lock.op
    __hash__ = BY_ADDRESS

    def __init__(self, run: GuestRun, stem: str, place: str, text: str) -> None:
        self._run = run
        self._stem = stem
        self._input = text
        self._entered: list[tuple[Scope, Hold]] = []
        self.place = place
        run.unused[self] = None

    def around(self, fn: Callable[[], Any]) -> Any:
        """What `ctx.lock` gives with a function."""
        if self._run.style.awaits:
            coro = self._run.unused[self] = self._await(fn)
            return coro
        with self:
            value = fn()
            if isinstance(value, CoroutineType):
                value.close()
                raise TypeError("an async section needs `async def run(ctx)`")
            return value

    async def _await(self, fn: Callable[[], Any]) -> Any:
        async with self:
            value = fn()
            return await value if isawaitable(value) else value

    def __enter__(self) -> None:
        if self._run.style.awaits:
            raise TypeError("write `async with ctx.lock(...)` in an async program")
        step = self._step()
        self._run.style.perform(step)
        self._hold(step)

    async def __aenter__(self) -> None:
        step = self._step()
        await self._run.style.perform(step)
        self._hold(step)

    def __exit__(self, *_: object) -> None:
        if self._run.active:
            SCOPE.set(self._release())

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _step(self) -> GuestStep:
        run = self._run
        run.unused.pop(self, None)
        scope = SCOPE.get(run.root)
        step = GuestStep(run, scope, scope.next_key(self._stem), self.op, self.place)
        step.input = self._input
        return step

    def _hold(self, step: GuestStep) -> None:
        outer = SCOPE.get(self._run.root)
        hold = Hold(self._run, outer, step.key, self.op, self.place)
        hold.scope.waits[hold] = None
        self._entered.append((outer, hold))
        SCOPE.set(outer.section(step.key))

    def _release(self) -> Scope:
        outer, hold = self._entered.pop(0)  # tasks that share this hold it one after another
        hold.drop()
        return outer
