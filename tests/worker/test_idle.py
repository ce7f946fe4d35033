"""Runs that wait between their steps are kept, so that a step does not cost a replay."""

import asyncio
from types import SimpleNamespace

import pytest
from support.runs import until
from support.stateful import waits_for
from support.turns import ByHand

from ripresa.core.run.replay import Replay
from ripresa.core.turn import CallOptions
from ripresa.protocol.instances import Head, Wait
from ripresa.protocol.messages import Acquire, Address, Quota
from ripresa.store.contract import Query
from ripresa.store.locations import open_store
from ripresa.worker.idle import KeptInstances

RUNS, STEPS = 8, 20
PARKS = 'for i in range(10):\n    ctx.call("work.async", {"name": "w"})\nctx.wait_signal("go")'


@pytest.fixture
def replays(monkeypatch):
    """The replays so far. No run is spared one merely by lingering."""
    found, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda *arguments: found.append(1) or run(*arguments))
    monkeypatch.setattr("ripresa.worker.registry._MOST_LINGERING", 0)
    return found


def finish(runs):
    for run in runs:
        assert run.wait().status == "completed"


def holders(world):
    async def search():
        store = await open_store(str(world.store))
        try:
            return await store.search(Query(kind="run"), store.now())
        finally:
            await store.close()

    return [run.key for run in asyncio.run(search()) if run.holder is not None]


def test_runs_behind_a_limit_do_not_replay_or_change_workers(world, language, replays):
    @world.app.capability(concurrency=2)
    async def scarce():
        await asyncio.sleep(0)

    python = f'for i in range({STEPS}):\n    ctx.call("scarce")'
    javascript = f'for (let i = 0; i < {STEPS}; i++) ctx.call("scarce");'
    program = world.program(language, python, javascript)
    with world.open() as one, world.open() as other:
        finish([rt.start(program) for rt in (one, other) for _ in range(RUNS // 2)])
    assert len(replays) <= 3 * RUNS


@pytest.mark.parametrize("wait", ['ctx.spawn("child")', 'ctx.wait_signal("never", timeout=0.001)'])
def test_other_waits_stop_costing_a_replay_once_the_journal_is_long(world, replays, wait):
    body = (
        f"for i in range({STEPS}):\n    try:\n        {wait}\n    except Exception:\n        pass"
    )
    with world.open() as rt:
        rt.publish(world.program("python", "return 1"), "child")
        finish([rt.start(world.program("python", body))])
    assert len(replays) <= 16  # A spawn waits twice, and the first steps are not kept.


def test_a_kept_run_is_let_go_in_time(world, monkeypatch):
    monkeypatch.setattr("ripresa.worker.idle.LONGEST_SECONDS", 0.05)
    with world.open() as rt:
        run = rt.start(world.program("python", PARKS))
        waits_for(run, "signal")
        until(lambda: not holders(world))
        run.signal("go")
        finish([run])


def test_a_kept_run_takes_input_from_elsewhere_and_is_let_go_at_a_stop(world, replays):
    with world.client() as web:
        with world.open():
            runs = [web.start(world.program("python", PARKS)) for _ in range(2)]
            for run in runs:
                waits_for(run, "signal")
            before = len(replays)
            runs[0].signal("go")
            finish(runs[:1])
            assert (len(replays), len(holders(world))) == (before, 1)
        assert not holders(world)


@pytest.mark.parametrize("action", ["cancel", "force", "upgrade", "timer"])
def test_a_kept_run_can_be_ended_and_pruned_from_elsewhere(world, monkeypatch, action):
    monkeypatch.setattr("ripresa.worker.idle._SECONDS_PER_STEP", 300.0)
    with world.client() as web, world.open():
        run = web.start(world.program("python", PARKS + '\nctx.sleep(1.1)\nreturn "old"'))
        waits_for(run, "signal")
        assert run.drive().status == "waiting"
        assert holders(world)
        if action in ("cancel", "force"):
            run.cancel(force=action == "force")
            assert run.wait().status == "cancelled"
        else:
            if action == "upgrade":
                run.upgrade(world.program("python", PARKS + '\nreturn "new"'))
            run.signal("go")
            assert run.result() == ("new" if action == "upgrade" else "old")
        assert not holders(world)
        assert until(lambda: web.prune(0)) == 1


@pytest.mark.parametrize("knows_limit", [True, False])
def test_a_long_queue_is_kept_only_by_a_worker_that_knows_its_limit(knows_limit):
    queue = ByHand("queue/capability/work")
    queue.host.handlers = {"work": CallOptions(quota=Quota(1))} if knows_limit else {}
    queue.take(*(Acquire(str(n), Quota(1), reply_to=Address("run/r", "")) for n in range(500)))
    seconds = KeptInstances(0, lambda: 0).offer(Member(), queue.instance, False, queue.now)
    assert bool(seconds) == knows_limit


class Member:
    is_kept = False

    def let_go(self):
        self.is_kept = False

    def offer(self, kept, steps, wait=None):
        head = Head("w", "waiting", "replay", 0, 0, steps, (wait or Wait("queue"),))
        self.is_kept = kept.offer(self, SimpleNamespace(head=head), True, 0) > 0
        return self.is_kept


def test_past_its_capacity_a_worker_still_keeps_as_many_as_fit():
    kept, members, hits = KeptInstances(80, lambda: 0), [Member() for _ in range(100)], 0
    for steps in range(10, 21):
        for member in members:
            hits += member.is_kept
            member.offer(kept, steps)
    assert hits == 80 * 10
    assert Member().offer(kept, 500)
    assert (len(kept), sum(member.is_kept for member in members)) == (80, 79)


def test_full_guests_keep_newcomers_out_before_members():
    load = 0
    kept, member = KeptInstances(80, lambda: load), Member()
    assert member.offer(kept, 10)
    load = 1
    assert (Member().offer(kept, 10), member.offer(kept, 11)) == (False, True)
    load = 2
    assert not member.offer(kept, 12)


@pytest.mark.parametrize("wait", [Wait("worker", "gpu"), Wait("timer", until=3600)])
def test_a_run_that_needs_another_worker_or_sleeps_long_is_not_kept(wait):
    assert not Member().offer(KeptInstances(80, lambda: 0), 100, wait)
