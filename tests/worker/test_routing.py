"""Steps that run on another worker than their run's. `--store` runs these on other back ends."""

import asyncio
import os
from pathlib import Path

import pytest
from support.fleet import SECRET, FleetWorld
from support.runs import failure, outcomes, until
from support.versions import Versions, needs

from ripresa import App, InvalidProgram, Runtime, restore
from ripresa.runtime.workers import Announcer


@pytest.fixture
def world(tmp_path):
    world = FleetWorld(tmp_path)
    yield world
    world.close()


@pytest.fixture(scope="module")
def _pair(tmp_path_factory):
    world = FleetWorld(tmp_path_factory.mktemp("pair"))
    try:
        with world.near() as rt:
            yield world, rt, world.far(rt)
    finally:
        world.close()


@pytest.fixture
def pair(_pair):
    """A world, a worker in this process that offers only `here`, and another process."""
    _pair[0].reset()
    return _pair


def call(world, name, args=None, options=""):
    return world.program("python", f"return ctx.call({name!r}, {args or {}!r}, {options})")


def has_no_remote_steps(world):
    if not isinstance(world.store, Path):
        return True
    tables = ("instances", "inbox")
    return not any(world.sql(f"SELECT 1 FROM {it} WHERE key LIKE 'step/%'") for it in tables)


def is_parked(world, id):
    if not isinstance(world.store, Path):
        return True
    return world.sql("SELECT owner FROM instances WHERE key = ?", f"run/{id}") == [(None,)]


def test_calls_alternate_between_two_workers(pair):
    world, rt, far = pair
    body = 'return [ctx.call(name, {"name": name, "value": name}) for name in ctx.params]'
    names = ["work", "here", "work.async", "work.once"]
    assert rt.run(world.program("python", body, top='CAPABILITIES = ["*"]'), names) == names
    assert [each.pid for each in world.effects()] == [far.pid, os.getpid(), far.pid, far.pid]
    until(lambda: has_no_remote_steps(world))


def test_a_computed_name_is_unknown_only_if_no_worker_offers_it(pair):
    world, _, _ = pair
    body = 'return ctx.call(ctx.params, {"name": "a", "value": 1})'
    program = world.program("python", body, top='CAPABILITIES = ["*"]')
    with Runtime(App(), world.store, serve=False) as bare:
        assert bare.run(program, "work") == 1
        assert failure(bare, program, "wrok").type == "UnknownCapability"
        assert bare.run(program, "work", profile="transient") == 1


def test_a_start_may_name_what_only_another_worker_has(pair):
    world, _, _ = pair
    with Runtime(App(), world.store, serve=False) as bare:
        assert bare.run(call(world, "work", {"name": "a", "value": 1})) == 1
        with pytest.raises(InvalidProgram, match="no capability 'wrok'"):
            bare.start(call(world, "wrok"))


def test_the_handlers_own_retry_policy_holds_under_one_idempotency_key(pair):
    world, rt, _ = pair
    assert rt.run(call(world, "work.retried", {"name": "a", "fails": 2, "value": 7})) == 7
    assert [each.attempt for each in world.effects()] == [1, 2, 3]
    assert len({each.key for each in world.effects()}) == 1
    assert failure(rt, call(world, "work.retried", {"name": "b", "fails": 3})).type == "Flaky"


def test_a_retry_waits_for_the_attempt_that_timed_out(pair):
    world, rt, _ = pair
    run = rt.start(call(world, "work.deaf"))
    until(lambda: outcomes(run) == ["failed"] and run.info().waiting_for[0].remote)
    world.release("deaf")
    run.result()
    assert world.names() == ["begin", "end", "begin", "end"]


def test_clean_up_waits_for_a_cancelled_step(pair):
    world, rt, _ = pair
    body = 'try:\n  ctx.call("work.slow_to_stop")\nfinally:\n  ctx.call("here", {"name": "tidy"})'
    run = rt.start(world.program("python", body))
    world.wait_for("begin")
    run.cancel()
    world.wait_for("told")
    until(lambda: any("yet to stop" in wait.detail for wait in run.info().waiting_for))
    world.release("stop")
    assert run.wait().status == "cancelled"
    assert world.names() == ["begin", "told", "end", "tidy"]
    until(lambda: has_no_remote_steps(world))


def test_progress_arrives_redacted_and_the_step_knows_its_run(pair):
    world, rt, _ = pair
    run = rt.start(call(world, "work.tell"), labels={"tenant": "a"})

    def progress():
        steps = run.report().history.steps
        return [chunk for step in steps for each in step.attempts for chunk in each.progress]

    (chunk,) = until(progress)
    assert chunk.startswith("using") and SECRET not in chunk
    world.release("tell")
    assert run.result() == [run.id, {"tenant": "a"}]


def test_a_limit_holds_although_the_runs_worker_does_not_know_it(pair):
    world, rt, _ = pair
    program = call(world, "work.limited", {"name": "a", "gate": "g"})
    first = rt.start(program)
    world.wait_for("a")
    second = rt.start(program)
    until(lambda: [wait.kind for wait in second.info().waiting_for] == ["queue"])
    assert world.names() == ["a"]
    world.release("g")
    assert [first.wait().status, second.wait().status] == ["completed"] * 2


def test_entities_and_machines_go_to_the_worker_that_has_them(pair):
    world, rt, far = pair
    body = 'return [ctx.call_entity("Tally", "a", "add"), ctx.call("Steps")]'
    assert rt.run(world.program("python", body)) == [[1, far.pid], far.pid]
    assert rt.run("Steps") == far.pid
    assert failure(rt, call(world, "Steps", {"pause": 600}, "timeout=0.2")).type == "TimeoutError"


def test_a_worker_that_joins_takes_part_of_a_fan_out(world):
    body = 'ctx.map(range(6), lambda n: ctx.call("work", {"name": "a", "gate": "g"}))'
    with world.open(max_threads=2) as rt:
        run = rt.start(world.program("python", body))
        world.wait_for("a", 2)
        assert has_no_remote_steps(world)
        far = world.far(rt, max_threads=2)
        world.wait_for("a", 4)
        assert [each.pid for each in world.effects()] == [os.getpid()] * 2 + [far.pid] * 2
        world.release("g")
        run.result()
    assert len({each.key for each in world.effects()}) == len(world.effects()) == 6


def test_a_worker_that_is_slow_to_publish_its_offers_still_gets_a_share(world, monkeypatch):
    world.require_sqlite()
    monkeypatch.setattr("ripresa.runtime.fleet._CHECK_SECONDS", 0.01)
    publish, looks = Announcer.__aenter__, []

    async def late(announcer):
        looks.clear()
        await asyncio.to_thread(until, lambda: len(looks) > 5)
        return await publish(announcer)

    body = 'ctx.map(range(6), lambda n: ctx.call("work", {"name": "a", "gate": "g"}))'
    first = world.open(max_threads=2)
    with first as rt:
        run = rt.start(world.program("python", body))
        world.wait_for("a", 2)
        store = first.worker.store
        live = store.live_workers
        monkeypatch.setattr(store, "live_workers", lambda now: looks.append(now) or live(now))
        monkeypatch.setattr(Announcer, "__aenter__", late)
        with world.open(max_threads=2):
            world.wait_for("a", 4)
            world.release("g")
            run.result()


def test_a_step_that_no_worker_offers_says_so_and_spends_nothing(world):
    with world.near() as rt:
        once = rt.start(call(world, "work.once", {"name": "a", "value": 1}))
        timed = rt.start(call(world, "work.async", {"name": "b", "value": 2}, "timeout=0.4"))
        dropped = rt.start(call(world, "work", {"name": "c"}))
        assert {needs(each) for each in (once, timed, dropped)} == {"no live worker offers it"}
        assert outcomes(once) == []
        dropped.cancel()
        assert dropped.wait().status == "cancelled"
        world.far(rt)
        assert [once.result(), timed.result()] == [1, 2]
        assert sorted(world.names()) == ["a", "b"]
        until(lambda: has_no_remote_steps(world))


def test_queued_work_says_when_its_last_worker_has_gone(world, monkeypatch):
    monkeypatch.setattr("ripresa.core.run.routing._FIRST_CHECK_SECONDS", 300)
    with world.client() as web:
        far = world.far(web)
    world.pause(far)  # It still counts as live, and takes nothing.
    with world.near() as rt:
        run, tally = rt.start(call(world, "work", {"name": "a"})), rt.entity("Tally", "a")
        tally.signal("add")
        until(lambda: any(wait.remote for wait in run.info().waiting_for))
        assert tally.info().status == "pending"
        far.kill()
        assert [needs(run), needs(tally)] == ["no live worker offers it"] * 2


def test_an_entity_names_the_cause_with_no_worker_at_all(world):
    with world.client() as web:
        tally = web.entity("Tally", "a")
        tally.signal("add")
        assert [wait.detail for wait in tally.info().waiting_for] == ["no live worker offers it"]


def test_a_start_may_name_a_role_and_a_source_that_only_another_worker_has(world):
    versions = Versions(world)

    def app(name):
        return f"""
            app.role({name!r}, command=["echo", {name!r}])
            app.knowledge({name!r})(lambda query, limit: [{name!r}])
        """

    agent = 'ctx.agent(role="far", prompt="hi")["output"].strip()'
    program = world.program("python", f'return [{agent}, ctx.knowledge(source="far", query="q")]')
    with versions.web("") as bare, versions.web(app("near")) as other:
        with pytest.raises(InvalidProgram, match="no role 'far'"):
            bare.start(program)
        with versions.worker(app("far")):
            assert [bare.run(program), other.run(program)] == [["far", ["far"]]] * 2


def test_the_death_of_a_steps_worker_is_a_crash(world):
    with world.near() as rt:
        far = world.far(rt)
        again = rt.start(call(world, "work", {"name": "again", "gate": "g"}))
        once = rt.start(call(world, "work.once", {"name": "once", "gate": "g"}))
        until(lambda: len(world.effects()) == 2)
        far.kill()
        assert once.wait().error.type == "OutcomeUnknown"
        needs(again)
        world.release("g")
        world.far(rt)
        again.result()
        assert outcomes(again) == ["cut", "completed"]
    assert sorted(world.names()) == ["again", "again", "once"]
    assert len({each.key for each in world.effects("again")}) == 1


def test_a_step_outlives_its_runs_worker(world):
    with world.client() as rt:
        near = world.far(rt, only="here")
        run = rt.start(call(world, "work.once", {"name": "a", "gate": "g", "value": 1}))
        needs(run)
        world.far(rt)
        world.wait_for("a")
        near.kill()
        until(lambda: outcomes(run) and is_parked(world, run.id))
        assert [wait.kind for wait in run.info().waiting_for] == ["step"]
        world.release("g")
        assert run.result() == 1
        assert outcomes(run) == ["completed"]


def test_a_worker_that_stops_withdraws_its_attempt(world):
    with world.near() as rt:
        far = world.far(rt)
        run = rt.start(call(world, "work.async", {"name": "a", "gate": "g"}))
        world.wait_for("a")
        assert far.stop() == 0
        world.release("g")
        with world.open():
            run.result()
        assert outcomes(run) == ["withdrawn", "completed"]
    assert [each.attempt for each in world.effects("a")] == [1, 1]


def test_a_restored_step_that_was_queued_does_not_run_twice(world, tmp_path):
    backup = tmp_path / "backup"
    with world.near() as rt:
        needs(rt.start(call(world, "work.once", {"name": "a"}), id="r"))
        rt.backup(backup)
    world.store = tmp_path / "restored.db"
    restore(backup, world.store)
    with world.open() as rt:
        assert rt.get("r").wait().error.type == "Restored"
        assert world.names() == []
        rt.get("r").retry()
        rt.get("r").result()
    assert world.names() == ["a"]


def test_work_finds_the_one_version_that_fits(world, monkeypatch):
    monkeypatch.setattr("ripresa.core.placement.REOFFER_SECONDS", 3600)
    versions = Versions(world)

    def app(kind):
        return f"""
            @app.capability
            def mail(to: {kind}): return {kind!r}
            @app.entity
            class Box:
                def put(self, to: {kind}): return {kind!r}
        """

    body = 'a = {"to": "a"}\nreturn [ctx.call("mail", a), ctx.call_entity("Box", "b", "put", a)]'
    program = world.program("python", body)
    with (
        versions.web(app("str")) as web,
        versions.worker(app("int")),
        versions.worker(app("list[int]")),
    ):
        early = web.start(program)
        assert "it needs mail(to: string)" in needs(early)
        with versions.worker(app("str")):
            runs = [early, *(web.start(program) for _ in range(4))]
            assert [run.result() for run in runs] == [["str", "str"]] * 5
