"""Cleans up after an async `run` has ended.

As in `asyncio.run`, the leftover tasks are cancelled and the open generators closed. Their clean-up
may take steps, within the limits `cleanup_steps` and `cleanup_seconds`.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any

from ripresa.guests.python.forks import Fork
from ripresa.guests.python.loop import Handle, Loop
from ripresa.guests.python.run import ConsumingStep, GuestRun, GuestStep
from ripresa.guests.python.tasks import Future, Task
from ripresa.protocol.hostapi import Request
from ripresa.protocol.operations import Sleep


class Shutdown:
    def __init__(self, run: GuestRun, loop: Loop, returned: bool, end: Callable[[], None]) -> None:
        self._run = run
        self._loop = loop
        self._end = end
        self._allowance = run.limits.cleanup_steps
        self._counted = len(run.commands)
        self._deadline: Handle | None = None
        self._task = loop.create_task(self._unwind(returned), name="shutdown", context=Context())

    def enforce_bounds(self) -> None:
        """Give up on a clean-up that is stuck or over its limits.

        Called each time it has to wait.
        """
        run = self._run
        self._allowance -= sum(type(each) is Request for each in run.commands[self._counted :])
        self._counted = 0
        timer = self._deadline and self._deadline.timer
        if self._allowance < 0:
            self._give_up("it went past the limit cleanup_steps")
        elif all(step is timer for step in run.pending.values()):
            self._give_up("it waits for something that cannot happen")
        elif self._deadline is None:
            reason = "it went past the limit cleanup_seconds"
            self._deadline = self._loop.call_later(
                run.limits.cleanup_seconds, self._give_up, reason
            )

    def _give_up(self, reason: str) -> None:
        self._warn(f"the clean-up of leftover tasks was cut short: {reason}")
        self._finish()

    def _finish(self) -> None:
        for step in list(self._run.pending.values()):
            step.drop()
        self._end()

    async def _unwind(self, returned: bool) -> None:
        spared = {task for scope, task in self._loop.branches.items() if scope.was_dropped()}
        spared.add(self._task)
        tasks = [task for task in self._loop.tasks if task not in spared and not task.done()]
        calls = self._keep_calls(tasks) if returned else []
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait([*tasks, *calls])
        for generator in self._loop.open_generators():
            await self._loop.close_generator(generator)
        self._finish()

    def _keep_calls(self, tasks: list[Task]) -> list[Future]:
        """Let the calls in flight of tasks that nothing awaited finish, and return their futures.

        Such a task can only have been started for its effects.
        """
        calls = []
        branches = set(self._loop.branches.values())
        for task in tasks:
            if not (task.awaited or task.cancelling() or task in branches):
                self._warn(f"{task.title()} was never awaited, and is cancelled as the run ends")
                calls += [self._keep(step) for step in self._calls_of(task, set())]
        for step in self._run.pending.values():
            harmless = step.op == Sleep.op or isinstance(step, ConsumingStep)
            if not harmless and step not in self._loop.kept:
                self._warn(f"ctx.{step.op} at {step.place} is abandoned as the run ends")
        return calls

    def _calls_of(self, future: Any, seen: set[object]) -> Iterator[GuestStep]:
        """Yield the steps that a future is waiting for, other than sleeps and waits."""
        if future is None or future in seen:
            return
        seen.add(future)
        operation = getattr(future, "operation", None)
        if isinstance(operation, GuestStep):
            if operation.is_pending() and not operation.idles and operation not in self._loop.kept:
                yield operation
            return
        if isinstance(operation, Fork):
            inner = [self._loop.branches.get(scope) for scope in operation.running.values()]
        else:  # The future is a task, or the result of `gather`.
            inner = [getattr(future, "_fut_waiter", None), *getattr(future, "_children", ())]
        for part in inner:
            yield from self._calls_of(part, seen)

    def _keep(self, step: GuestStep) -> Future:
        """Detach a step from its task, so that it outlives the cancellation. Log how it ends."""
        ended = self._loop.create_future()

        def report(_: object) -> None:
            outcome = "finished" if ended.result() is None else f"raised {ended.result()!r}"
            self._warn(f"ctx.{step.op} at {step.place} {outcome} after its task was cancelled")

        ended.add_done_callback(report)
        step.resume = lambda _, error: ended.set_result(error)
        self._loop.kept.add(step)
        return ended

    def _warn(self, text: str) -> None:
        self._run.log(f"WARNING: {text}")
