"""Staying with one run until it ends, needs something from outside, or the user stops us."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Self

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.progress import Progress, progress_for
from ripresa.cli.views import runs

if TYPE_CHECKING:
    from ripresa import App, Run, RunInfo, Runtime

_TICK_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def drive(invocation: Invocation, begin: Callable[["Runtime"], Awaitable["Run"]]) -> int:
    """Drive the run that `begin` gives, show how it went, and give the exit code."""
    runtime = invocation.runtime(invocation.app)
    with _Driver(invocation, runtime) as driver:
        info = asyncio.run(driver.drive(begin))

    interrupted = driver.signal and runs.is_resumable(info)
    if invocation.json:
        invocation.out.write_json(info)
    elif interrupted:
        invocation.err.write(runs.interruption(info, invocation.command_line))
    else:
        invocation.err.write(runs.outcome(info, invocation.command_line))
        if info.status == "completed":
            invocation.out.write_json(info.result)
    return exits.of_signal(driver.signal) if interrupted else exits.of_status(info.status)


def needs_outside_input(info: "RunInfo", app: "App") -> bool:
    """Whether nothing that the run waits for can come from this process."""
    return info.status == "waiting" and all(
        wait.kind == "worker" and wait.name and wait.name not in app.capabilities
        for wait in info.waiting_for
    )


class _Driver:
    """While it is entered, a first signal stops it gracefully, and a second one at once."""

    def __init__(self, invocation: Invocation, runtime: "Runtime") -> None:
        self.signal = 0
        self._invocation = invocation
        self._runtime = runtime
        self._advice = ""

    def __enter__(self) -> Self:
        # Not the loop's handlers: these must work while a capability blocks the loop.
        self._handlers = {each: signal.signal(each, self._on_signal) for each in _STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    async def drive(self, begin: Callable[["Runtime"], Awaitable["Run"]]) -> "RunInfo":
        progress = progress_for(self._invocation)
        async with self._runtime:
            run = await begin(self._runtime)
            with progress:
                info = await self._follow(run, progress)
            if not self.signal:
                return info
            notice = "stopping: running steps get a moment to finish (Ctrl-C again to stop now)"
            self._invocation.err.write([[(notice, "yellow")]])
        # Steps may have finished as the runtime closed, and the run with them.
        async with self._invocation.runtime() as reader:
            return await (await reader.get(run.id)).info()

    async def _follow(self, run: "Run", progress: Progress) -> "RunInfo":
        stopped = asyncio.create_task(run.wait())
        try:
            while True:
                info = await progress.look_at(run)
                if runs.is_resumable(info):
                    self._advice = f"go on with: {self._invocation.command_line('resume', run.id)}"
                if exits.of_status(info.status) != exits.WAITING or self.signal:
                    return info
                if needs_outside_input(info, self._runtime.app):
                    return info
                if stopped.done():
                    return stopped.result()  # raises what keeps the run from going on
                await asyncio.wait([stopped], timeout=_TICK_SECONDS)
        finally:
            stopped.cancel()
            await asyncio.gather(stopped, return_exceptions=True)

    def _on_signal(self, number: int, _: object) -> None:
        if not self.signal:
            self.signal = number
            return
        try:
            message = "stopped at once; running steps were cut off"
            self._invocation.complain("Interrupted", message, self._advice)
        finally:
            os._exit(exits.of_signal(number))
