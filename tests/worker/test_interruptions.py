"""What a stop has cut short is never taken for a step's result."""

import asyncio
import subprocess
from contextlib import suppress

import pytest
from support.runs import outcomes

from ripresa import App, Runtime, StepContext
from ripresa.worker import stops


def interrupted(world, capability, entered, interrupt):
    """Stop a runtime while it is in the capability, and give how the step ends in the next."""
    app = App()
    app.capability("step")(capability)
    program = world.program("python", 'return ctx.call("step")')

    async def main():
        async with Runtime(app, world.store, grace=0.2) as rt:
            await rt.start(program, id="r")
            while not entered:
                await asyncio.sleep(0.003)
            await interrupt()

    asyncio.run(main())
    with Runtime(app, world.store) as rt:
        return rt.get("r").result(), outcomes(rt.get("r"))


async def just_close():
    pass


async def cancel_every_task():
    """As many servers do when they shut down."""
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.sleep(0.05)


@pytest.mark.parametrize("interrupt", [just_close, cancel_every_task])
def test_a_coroutine_that_swallows_its_cancellation(world, interrupt):
    entered = []

    async def step():
        entered.append(True)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60 if len(entered) == 1 else 0)
            return "whole"
        return "partial"

    result, attempts = interrupted(world, step, entered, interrupt)
    assert (result, len(attempts)) == ("whole", 2)


def test_a_thread_that_returns_early_when_it_is_told(world):
    entered = []

    def step(step: StepContext):
        entered.append(True)
        return "partial" if len(entered) == 1 and step.cancellation.wait(60) else "whole"

    assert interrupted(world, step, entered, just_close) == ("whole", ["withdrawn", "completed"])


def test_only_an_error_that_a_subprocess_may_have_caused_is_kept_back():
    signs = stops.StopSigns(lambda: False)
    assert signs.seconds_to_withhold(ValueError()) == 0
    wrapped = RuntimeError()
    wrapped.__cause__ = ExceptionGroup("", [subprocess.CalledProcessError(130, "sh")])
    assert signs.seconds_to_withhold(wrapped) == stops.SIGNALLED_SECONDS
    subprocess.run(["true"], check=True)
    assert signs.seconds_to_withhold(ValueError()) == stops.SUBPROCESS_SECONDS
