"""Long steps that run on another worker than their run's."""

import asyncio

from support.fleet import FleetWorld
from support.runs import failure, until

from ripresa import App, RetryAfter, Runtime, StepContext


def test_the_options_of_the_other_worker_apply(world):
    world.require_sqlite()
    app, seen = App(), []

    @app.capability(heartbeat_timeout=0.05, retry={"backoff": 0, "deadline": "1m"})
    async def resume(step: StepContext):
        seen.append(step.last_progress)
        step.heartbeat(0)
        step.heartbeat(step.attempt)
        if step.attempt == 1:
            await asyncio.Event().wait()
        if step.attempt < 5:
            raise RetryAfter(0)

    @app.capability(retry={"deadline": 0.2})
    async def stuck():
        await asyncio.Event().wait()

    @app.capability
    def here(): ...

    with Runtime(app, world.store, only=["resume", "stuck"], grace=0):  # noqa: SIM117
        with Runtime(app, world.store, only="here") as rt:
            rt.run(world.program("python", 'ctx.call("resume")'))
            assert seen == [None, 1, 2, 3, 4]
            assert "deadline" in failure(rt, world.program("python", 'ctx.call("stuck")')).message


def test_progress_is_handed_on_after_a_kill(tmp_path):
    world = FleetWorld(tmp_path)
    successor = App()

    @successor.capability("work.tell")
    def tell(step: StepContext):
        return step.last_progress

    def has_progress(run):
        steps = run.report().history.steps
        return any(each.last_progress for step in steps for each in step.attempts)

    try:
        with world.near() as rt:
            victim = world.far(rt)
            run = rt.start(world.program("python", 'return ctx.call("work.tell")'))
            until(lambda: has_progress(run))
            victim.kill()
            with Runtime(successor, world.store):
                assert run.result() == "using [secret]"
    finally:
        world.close()
