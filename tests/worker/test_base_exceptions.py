"""An error outside `Exception` fails its step alone, and a real Ctrl-C still stops the process."""

import asyncio
import subprocess
import sys

import pytest

from ripresa import App, Runtime


class Abort(BaseException):
    pass


KINDS = [SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, Abort]


def app_that_raises(kind):
    app = App()

    @app.capability
    def blocking():
        raise kind

    @app.capability
    async def coroutine():
        raise kind

    @app.capability
    async def in_a_task():
        await asyncio.gather(coroutine())

    @app.entity
    class Box:
        async def go(self):
            raise kind

    @app.machine("machine", phases=["go"])
    class Machine:
        async def go(self):
            raise kind

    return app


@pytest.fixture(autouse=True)
def no_wait_for_a_stop(monkeypatch):
    monkeypatch.setattr("ripresa.worker.stops.SIGNALLED_SECONDS", 0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_it_fails_only_its_step_on_the_applications_loop(world, kind):
    calls = ['ctx.call("blocking")', 'ctx.call("coroutine")', 'ctx.call_entity("Box", "k", "go")']

    async def main():
        async with Runtime(app_that_raises(kind), world.store) as rt:
            runs = [await rt.start(world.program("python", each)) for each in calls]
            runs.append(await rt.start(world.program("python", 'ctx.call("machine")')))
            return [(await run.wait()).error.type for run in runs]

    assert asyncio.run(main()) == [kind.__name__] * 4


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_a_task_that_a_step_started_does_not_stop_the_workers_own_loop(world, kind):
    with Runtime(app_that_raises(kind), world.store) as rt:
        run = rt.start(world.program("python", 'ctx.call("in_a_task")'))
        assert run.wait().error.type == kind.__name__


def test_an_error_in_a_busy_worker_is_never_taken_for_a_stop(world):
    app, attempts = App(), []

    @app.capability
    async def fail(number: int):
        attempts.append(number)
        await asyncio.sleep(number % 7 / 1000)
        raise ValueError

    program = world.program("python", 'ctx.call("fail", {"number": ctx.params})')

    async def main():
        async with Runtime(app, world.store, max_tasks=4) as rt:
            runs = await asyncio.gather(*(rt.start(program, n) for n in range(1000)))
            return {(await run.wait()).error.type for run in runs}

    assert asyncio.run(main()) == {"ValueError"}
    assert sorted(attempts) == list(range(1000))


INTERRUPTED = """
import asyncio, signal, sys
from pathlib import Path
from ripresa import App, Runtime

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
app = App()

@app.capability
async def work(name: str):
    for _ in range(2):  # `asyncio.run` raises only at the second.
        signal.raise_signal(signal.SIGINT)

async def main():
    async with Runtime(app, "state.db", grace=0) as rt:
        await rt.run(Path(sys.argv[1]), id="r")
"""


@pytest.mark.parametrize("run", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_a_real_ctrl_c_inside_a_step_stops_the_process(world, run):
    world.require_sqlite()
    program = world.program("python", 'ctx.call("work", {"name": "again"})')
    source = f"{INTERRUPTED}{run}(main())"
    command = [sys.executable, "-c", source, program]
    ended = subprocess.run(command, cwd=world.folder, capture_output=True, text=True, timeout=60)
    assert ended.returncode == -2, ended.stderr
    with world.open() as rt:
        assert rt.get("r").wait().status == "completed"
