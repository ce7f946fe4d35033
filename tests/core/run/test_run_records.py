"""What a run records of its origin, and how it counts its size."""

import asyncio

import pytest

from ripresa import Limits, Policy, RunFailed
from ripresa.server.journals import beginning_of


def test_a_run_knows_whether_it_began_from_a_published_version(world):
    async def main():
        async with world.open() as rt:
            job = world.program("python", "return 1")
            await rt.publish(job, "job")
            await rt.run(job, id="file")
            await rt.run("job", id="named")
            await rt.run(world.program("python", 'ctx.spawn("job", {}, id="child")'))
            return [(await beginning_of(rt, id)).published for id in ids]

    ids = ["file", "named", "child"]
    assert asyncio.run(main()) == [False, True, True]


def test_submitted_code_cannot_become_the_workflow_that_it_is_named_after(rt, world):
    namesake = world.program("python", 'ctx.continue_as_new({}, version="latest")')
    rt.publish(world.program("python", "return 1"), namesake.stem)
    assert rt.run(namesake) == 1
    with pytest.raises(RunFailed, match="not started from a published"):
        rt.run(namesake, policy=Policy(untrusted=True))


def test_the_limits_on_logs_and_journals_count_bytes(world):
    with world.open(limits=Limits(log_bytes=100, journal_bytes=3000)) as rt:
        run = rt.start(world.program("python", 'ctx.log("€" * 90)'))
        run.result()
        assert run.report().history.logs[0].text == "€" * 33
        sleeper = world.program("python", "ctx.sleep(0)")
        rt.run(sleeper, "e" * 1500)
        with pytest.raises(RunFailed, match="journal_bytes"):
            rt.run(sleeper, "€" * 1500)
