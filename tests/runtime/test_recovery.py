"""Processes that die, stall or stop, and what the next one finds."""

import asyncio
import os
import signal
import time

import pytest
from support.runs import outcomes, until

from ripresa import RunCancelled, RunFailed, RunHalted
from ripresa.store.contract import LEASE_SECONDS

CHAIN = """
    a = await ctx.call("work", {"name": "a", "value": 1})
    b = await ctx.call("work", {"name": "b", "value": a + 1, "gate": "b"})
    return await ctx.call("work", {"name": "c", "value": b + 1})
"""


def crash_during(world, program, effect):
    """Leave the run "r" as a host leaves it when it is killed in the middle of this effect."""
    host = world.host(program, id="r")
    world.wait_for(effect)
    host.kill()
    assert host.returncode == -signal.SIGKILL


def test_a_killed_run_resumes_at_the_step_that_was_cut(world, language, style):
    crash_during(world, world.program(language, CHAIN, style=style), "b")
    killed_at = time.time()
    world.release("b")
    with world.client() as rt:
        run = rt.resume("r")
        assert run.result() == 3
        assert outcomes(run, 1) == ["cut", "completed"]
    assert world.names() == ["a", "b", "b", "c"]
    a, cut, again, c = world.effects()
    assert cut.key == again.key
    assert len({a.key, cut.key, c.key}) == 3
    assert again.at - killed_at < LEASE_SECONDS / 3


def test_a_live_host_takes_over_from_a_killed_one(world):
    host = world.host(world.program("python", CHAIN), id="r")
    world.wait_for("b")
    with world.open() as rt:
        run = rt.resume("r")
        assert outcomes(run, 1) == ["running"]
        host.kill()
        world.release("b")
        assert run.result() == 3
    assert [effect.pid for effect in world.effects()] == [host.pid] * 2 + [os.getpid()] * 2


def test_a_crash_grants_no_fresh_attempts(world, language):
    program = world.program(
        language,
        """ctx.call("work", {"name": "a", "gate": "a", "fails": 9},
                    {"retry": {"attempts": 3, "backoff": 0}})""",
    )
    world.release("a", attempt=1)
    with world.client() as rt:
        run = rt.start(program)
        host = world.host()
        world.wait_for("a", times=2)
        host.kill()
        world.release("a")
        assert rt.resume(run.id).wait().error.message == "attempt 3"
        assert outcomes(run) == ["failed", "cut", "failed"]
    assert [effect.attempt for effect in world.effects()] == [1, 2, 3]


def test_a_cut_at_most_once_step_is_not_repeated(world, language):
    program = world.program(language, 'ctx.call("work.once", {"name": "pay", "gate": "never"})')
    crash_during(world, program, "pay")
    with world.open() as rt:
        assert rt.get("r").wait().error.type == "OutcomeUnknown"
    assert world.names() == ["pay"]


def test_deadlines_outlast_a_restart(world, language):
    program = world.program(
        language,
        """ctx.parallel([
            lambda: ctx.sleep("30d"),
            lambda: ctx.call("work", {"name": "a", "fails": 1}, {"retry": {"backoff": "1h"}}),
            lambda: ctx.call("work", {"name": "b", "gate": "b"})])""",
    )
    with world.open() as rt:
        run = rt.start(program, id="r")
        until(lambda: outcomes(run, 1) == ["failed"])
        timer, retry, _ = run.info().waiting_for
    world.release("b")
    with world.open() as rt:
        run = rt.get("r")
        until(lambda: run.info().status == "waiting")
        assert run.info().waiting_for == (timer, retry)
    assert (timer.kind, retry.kind, retry.attempt) == ("timer", "retry", 1)
    assert timer.until - retry.until == pytest.approx(30 * 86_400 - 3600, abs=60)
    assert len(world.effects("a")) == 1


def test_a_step_that_always_kills_its_host_halts_and_spares_the_others(world, language):
    # It computes for a while after its step, so its result is committed well after it ends.
    bystander = world.program(
        language,
        'ctx.call("work", {"name": "calm", "gate": "g"})\nsum(range(3_000_000))',
        'ctx.call("work", { name: "calm", gate: "g" }); for (let n = 0; n < 1e6; n++);',
    )
    with world.client() as rt:
        calm = rt.start(bystander)
        host = world.host()
        world.wait_for("calm")
        killer = rt.start(world.program(language, 'ctx.call("die")'))
        for deaths in range(1, 6):
            assert host.wait(20) == -signal.SIGKILL
            if deaths == 2:
                world.release("g")
            host = world.host()
        with pytest.raises(RunHalted, match="died 5 times while it ran die"):
            killer.result()
        assert calm.wait().status == "completed"
        # It is cut twice before it is a suspect, and once more in the trial that suspects share.
        assert outcomes(calm).count("cut") <= 3
        killer.cancel()
        assert killer.wait().status == "cancelled"
        assert host.stop() == 0
    assert len(world.effects("die")) == 5


def test_a_host_that_wakes_after_its_lease_commits_nothing(world, language):
    world.require_sqlite()
    sleeper = world.host(world.program(language, CHAIN), id="r")
    world.wait_for("b")
    sleeper.send_signal(signal.SIGSTOP)
    os.waitpid(sleeper.pid, os.WUNTRACED)
    (presence,) = (world.folder / "state.db-workers").iterdir()
    os.utime(presence, (time.time() - LEASE_SECONDS - 1,) * 2)
    world.release("b", attempt=1)
    with world.open() as rt:
        world.wait_for("b", times=2)
        before = world.sql("SELECT * FROM log")
        sleeper.send_signal(signal.SIGCONT)
        assert sleeper.stop() == 0
        assert world.sql("SELECT * FROM log") == before
        world.release("b")
        assert rt.get("r").result() == 3
    assert [effect.pid for effect in world.effects("c")] == [os.getpid()]


def test_hosts_that_share_a_new_store_run_each_step_once(world):
    world.require_sqlite()
    body = 'for n in range(5): ctx.call("work", {"name": f"{ctx.run_id} {n}"})'
    hosts = [world.host() for _ in range(3)]
    with world.client() as rt:
        until(lambda: len(list((world.folder / "state.db-workers").glob("[!.]*"))) == 4)
        program = world.program("python", body)
        runs = [rt.start(program) for _ in range(40)]
        assert {run.wait().status for run in runs} == {"completed"}
    assert [host.stop() for host in hosts] == [0, 0, 0]
    assert sorted(world.names()) == sorted(f"{run.id} {n}" for run in runs for n in range(5))


@pytest.mark.parametrize("capability", ["work", "work.async"])
def test_a_graceful_stop_spends_no_attempt(world, language, capability):
    program = world.program(language, f'ctx.call("{capability}", {{"name": "a", "gate": "a"}})')
    with world.open() as rt:
        rt.start(program, id="r")
        world.wait_for("a")
    world.wait_for("a stopped")
    world.release("a")
    with world.open() as rt:
        run = rt.get("r")
        run.result()
        assert outcomes(run) == ["withdrawn", "completed"]
    assert [effect.attempt for effect in world.effects("a")] == [1, 1]


def test_a_loop_that_cancels_all_its_tasks_fails_no_step(world):
    program = world.program("python", 'ctx.call("work.async", {"name": "a", "gate": "a"})')

    async def main():
        async with world.open() as rt:
            await rt.start(program, id="r")
            await asyncio.to_thread(world.wait_for, "a")
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.to_thread(world.wait_for, "a stopped")

    asyncio.run(main())
    world.release("a")
    with world.open() as rt:
        assert rt.get("r").wait().status == "completed"


def test_a_cancel_is_stored_until_a_host_comes(world):
    crash_during(world, world.program("python", CHAIN), "b")
    with world.client() as rt:
        run = rt.get("r")
        run.cancel()
        assert (run.info().status, run.info().waiting_for[0].kind) == ("pending", "worker")
        with pytest.raises(RunCancelled):
            rt.resume("r").result()
    assert world.names() == ["a", "b"]


def test_a_killed_transient_run_is_marked_failed(world, language):
    program = world.program(language, CHAIN)
    host = world.host(program, profile="transient")
    world.wait_for("b")
    host.kill()
    with world.client() as rt:
        (info,) = rt.list()
        assert (info.status, info.tier, info.error.type) == ("failed", "none", "Interrupted")
        with pytest.raises(RunFailed):
            rt.resume(info.id).result()
    assert world.names() == ["a", "b"]
