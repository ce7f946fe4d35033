"""What a worker takes from a backlog, in which order, and what goes on while its pool is full."""

from asyncio import run_coroutine_threadsafe

import pytest
from support.runs import until
from support.waiting import parked

from ripresa import Runtime
from ripresa.protocol.instances import THREAD, key_of
from ripresa.store.contract import Query
from ripresa.worker import fairness, poller, reserve
from ripresa.worker.intake import Intake

CALL = 'ctx.call(ctx.params["kind"], {"name": ctx.params["name"], "gate": ctx.params["gate"]})'
ROOM = {"work": "max_threads", "work.async": "max_tasks"}

both_kinds = pytest.mark.parametrize("kind", ROOM)


@pytest.fixture
def start(world):
    program = world.program("python", CALL, top='CAPABILITIES = ["work*"]')

    def start(rt, name, count=1, *, kind="work", gate="shut", **options):
        params = {"kind": kind, "name": name, "gate": gate}
        return [rt.start(program, params, **options) for _ in range(count)]

    return start


def handed_back(runs):
    return sum(info.status == "pending" and info.step_count > 0 for info in map(info_of, runs))


def lacks_a_thread(run):
    """A run that was just signalled is `pending` too, so the status does not tell."""
    return any(wait.detail == f"its steps need {THREAD}" for wait in run.info().waiting_for)


def info_of(run):
    return run.info()


@both_kinds
def test_a_second_worker_shares_the_runs_that_the_first_one_started(world, start, kind):
    with world.open(**{ROOM[kind]: 3}) as first:
        runs = start(first, "bulk", 12, kind=kind)
        until(lambda: handed_back(runs) == 7)
        with world.open(**{ROOM[kind]: 5}):
            world.wait_for("bulk", 8)
            world.release("shut")
            assert [run.wait().status for run in runs] == ["completed"] * 12
    assert [effect.attempt for effect in world.effects()] == [1] * 12


@both_kinds
@pytest.mark.parametrize("why", ["priority", "tenant"])
def test_the_next_free_slot_goes_past_a_backlog(world, start, kind, why):
    options = {"priority": 1} if why == "priority" else {"labels": {"tenant": "b"}}
    with world.open(fair_by="tenant", **{ROOM[kind]: 1}) as rt, world.client() as web:
        start(web, "first", kind=kind, gate="first", labels={"tenant": "a"})
        world.wait_for("first")
        runs = start(web, "bulk", 8, kind=kind, labels={"tenant": "a"})
        until(lambda: handed_back(runs) == 6)
        (run,) = start(web, "next", kind=kind, **options)
        until(lambda: rt.get(run.id).info().step_count)
        world.release("first")
        assert until(lambda: world.names()[1:]) == ["next"]


def test_more_tenants_than_a_worker_keeps_all_get_turns(world, start, monkeypatch):
    monkeypatch.setattr(reserve, "_MOST_GROUPS", 2)
    monkeypatch.setattr(reserve, "_SECONDS", 0.01)

    def settled():
        return handed_back(runs) == len(runs) - len(world.names()) - 2

    with world.open(fair_by="tenant", max_threads=1), world.client() as web:
        runs = []
        for tenant in "abc":
            for gate in (f"{tenant}{n}" for n in range(8)):
                runs += start(web, gate, gate=gate, labels={"tenant": tenant})
        for count in range(1, 10):
            until(lambda count=count: len(world.names()) == count and settled())
            world.release(world.names()[-1])
        assert {name[0] for name in world.names()} == set("abc")


def test_an_urgent_fan_out_gets_every_slot_of_a_burst(world, start):
    fan_out = 'ctx.map(range(4), lambda _: ctx.call("work", {"name": "urgent", "gate": "shut"}))'
    with world.open(max_threads=4) as rt:
        start(rt, "first", 4, gate="first")
        world.wait_for("first", 4)
        start(rt, "bulk", 2)
        run = rt.start(world.program("python", fan_out), priority=1)
        until(lambda: run.info().step_count >= 4)
        world.release("first")
        until(lambda: len(world.names()) == 8)
        assert world.names()[4:] == ["urgent"] * 4


def test_work_that_needs_no_thread_goes_on_behind_urgent_runs_that_do(world, start):
    @world.app.entity
    class Tally:
        count: int = 0

        def add(self) -> int:
            self.count += 1
            return self.count

    body = """
        ctx.wait_signal("go")
        ctx.sleep(1.1)
        return ctx.call_entity("Tally", "k", "add", {})
    """
    with world.open(max_threads=1), world.client() as web:
        under_way = web.start(world.program("python", body))
        parked(under_way, "signal")
        start(web, "bulk", 30, priority=5)
        world.wait_for("bulk")
        under_way.signal("go")
        (other_kind,) = start(web, "async", kind="work.async", gate=None)
        assert (under_way.result(), other_kind.wait().status) == (1, "completed")
        assert len(world.effects("bulk")) == 1


def test_a_run_that_was_handed_back_keeps_its_timer_and_can_be_cancelled(world, start):
    body = """
        try:
            await asyncio.wait_for(ctx.call("work", {"name": "never"}), 2.5)
        except TimeoutError:
            return "too late"
    """
    with world.open(max_threads=1) as rt:
        bulk = start(rt, "bulk", 4)
        timed = rt.start(world.program("python", body, style="async", top="import asyncio"))
        until(lambda: handed_back(bulk) == 1)
        bulk[-1].cancel()
        assert (timed.result(), bulk[-1].wait().status) == ("too late", "cancelled")


def test_parents_that_wait_for_children_leave_the_room_to_them(world):
    body = """
        ctx.call("work", {"name": "step"})
        if ctx.params:
            ctx.map(range(3), lambda _: ctx.spawn("tree", ctx.params - 1))
    """
    with world.open(max_threads=1, max_tasks=1) as rt:
        rt.publish(world.program("python", body), "tree")
        rt.run("tree", 3)
    assert len(world.effects()) == 1 + 3 + 9 + 27


def test_a_process_with_no_fair_by_follows_the_store(world):
    def followed():
        runtime = Runtime(store=world.store, serve=False)
        with runtime:
            return runtime.fair_by

    for setting, expected in [("tenant", "tenant"), (None, "tenant"), ("", "")]:
        with world.open(fair_by=setting):
            pass
        assert followed() == expected


def test_a_web_process_hears_of_fair_by_without_waiting_to_renew_its_lease(world, monkeypatch):
    monkeypatch.setattr(poller, "LEASE_SECONDS", 6000.0)
    monkeypatch.setattr(poller, "_RENEW_SECONDS", 1000.0)
    web = Runtime(store=world.store, serve=False)
    with web, world.open(fair_by="tenant"):
        assert until(lambda: web.fair_by) == "tenant"


def test_a_backlog_from_before_fair_by_is_put_in_its_new_groups(world, start, monkeypatch):
    async def take_nothing(self):
        return None

    async def groups():
        found = await rt.worker.store.search(Query(kind="run"), 0)
        return sorted(each.head.group for each in found)

    monkeypatch.setattr(Intake, "claim", take_nothing)
    monkeypatch.setattr(fairness, "_RUNS_AT_ONCE", 2)
    with world.client() as web:
        runs = [start(web, name, gate=None, labels={"tenant": name})[0].id for name in "aaaab"]
    rt = Runtime(store=world.store, fair_by="tenant")
    with rt:
        expected = [*["tenant=a"] * 4, "tenant=b"]
        until(lambda: run_coroutine_threadsafe(groups(), rt.worker.loop).result() == expected)
    monkeypatch.undo()
    with world.open() as worker:
        assert [worker.get(id).wait().status for id in runs] == ["completed"] * 5


def test_runs_that_wake_are_queued_ahead_of_a_backlog_that_has_been_tried(world, start):
    body = """
        ctx.wait_signal("go")
        ctx.call("work", {"name": "woken"})
    """
    program, tenant = world.program("python", body), {"tenant": "a"}
    rt = Runtime(world.app, world.store, max_threads=1, fair_by="tenant")
    with rt, world.client() as web:
        woken = [web.start(program, labels=tenant) for _ in range(5)]
        for run in woken:
            parked(run, "signal")
        bulk = start(web, "bulk", 8, labels=tenant)
        until(lambda: handed_back(bulk) == 5)
        for run in woken:
            run.signal("go")
        until(lambda: (sum(map(lacks_a_thread, woken)), handed_back(bulk)) == (3, 7))
        claim = rt.worker.store.claim("another", rt.worker.clock(), 3, None, [THREAD])
        keys = run_coroutine_threadsafe(claim, rt.worker.loop).result()
        world.release("shut")
    assert len(keys) == 3
    assert set(keys) < {key_of("run", run.id) for run in woken}


def test_the_child_of_an_urgent_run_gets_the_next_free_slot(world, start):
    with world.open(max_threads=1) as rt, world.client() as web:
        rt.publish(world.program("python", 'ctx.call("work", {"name": "child"})'), "child")
        start(web, "first", gate="first")
        world.wait_for("first")
        bulk = start(web, "bulk", 8)
        until(lambda: handed_back(bulk) == 6)
        web.start(world.program("python", 'ctx.spawn("child")'), priority=1)
        until(lambda: any(each.step_count for each in rt.list(workflow="child")))
        world.release("first")
        assert until(lambda: world.names()[1:])[0] == "child"


LOCKS = """
    with ctx.lock([("Tally", "k")]):
        ctx.wait_signal("go")
    ctx.wait_signal("more")
    ctx.call("work", {"name": "holder"})
"""


@pytest.fixture
def tally(world):
    @world.app.entity
    class Tally:
        count: int = 0

        def add(self) -> int:
            self.count += 1
            return self.count


def test_a_web_process_only_stores_an_operation(world, tally):
    with world.client() as web:
        entity = web.entity("Tally", "k")
        entity.signal("add")
        assert (entity.info().status, entity.state()) == ("pending", {"count": 0})
        with world.open():
            assert entity.call("add") == 2


def test_a_web_process_drives_a_locks_holder_only_while_its_own_run_waits(world, tally):
    with world.open() as rt:
        parked(rt.start(world.program("python", LOCKS), id="holder"), "signal")
    with world.client() as web:
        holder = web.get("holder")
        holder.signal("go")
        assert web.run(world.program("python", 'return ctx.call_entity("Tally", "k", "add")')) == 1
        holder.signal("more")
        assert (holder.info().status, world.names()) == ("pending", [])


def test_a_borrowed_run_that_a_web_process_has_kept_still_gets_its_signals(world, tally):
    long_enough_to_keep = '\n    for i in range(100):\n        ctx.call("work", {"name": "w"})'
    with world.open() as rt:
        parked(
            rt.start(world.program("python", long_enough_to_keep + LOCKS), id="holder"), "signal"
        )
    with world.client() as web:
        web.get("holder").signal("go")
        assert web.run(world.program("python", 'return ctx.call_entity("Tally", "k", "add")')) == 1
        with world.open() as rt:
            rt.get("holder").signal("more")
            until(lambda: "holder" in world.names())
