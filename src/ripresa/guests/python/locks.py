"""Implements `ctx.lock`.

A step acquires the entities, and the critical section then runs in a scope of its own. Abandoning
that step is what releases them.
"""

from collections.abc import Callable
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from ripresa.guests.python.addresses import BY_ADDRESS
from ripresa.guests.python.run import SCOPE, GuestRun, GuestStep, LostRace, Scope, Wait
from ripresa.protocol.hostapi import Abandon
from ripresa.protocol.operations import Lock


class Hold(Wait):
    """A lock that is held. It counts as a wait of its branch, so dropping that releases it."""

    __slots__ = ()
    raises = False

    def cancel(self, reason: str, loss: LostRace | None = None) -> None:
        """Keep the lock, so that the section still holds it while it cleans up."""

    def drop(self) -> None:
        if self in self.scope.waits:
            del self.scope.waits[self]
            self.run.commands.append(Abandon(self.key))


class Section:
    """The context manager that `ctx.lock` returns. Each time it is entered is a new step."""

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
        """Run `fn` under the lock, for the form of `ctx.lock` that takes a function."""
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
        step.input, step.read = self._input, None
        return step

    def _hold(self, step: GuestStep) -> None:
        outer = SCOPE.get(self._run.root)
        hold = Hold(self._run, outer, step.key, self.op, self.place)
        hold.scope.waits[hold] = None
        self._entered.append((outer, hold))
        SCOPE.set(outer.section(step.key))

    def _release(self) -> Scope:
        # Tasks that share this manager get the lock in turn, so the oldest entry is ours.
        outer, hold = self._entered.pop(0)
        hold.drop()
        return outer
