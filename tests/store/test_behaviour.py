"""What programs and their callers can do. Every case runs unchanged on every back end."""

import time

import pytest
from support.runs import failure, outcomes, until
from support.stateful import StatefulWorld, waits_for

from ripresa import AlreadyFinished, NotFound, OperationFailed, Refused, RunCancelled, RunFailed

ECHO = 'return ctx.call("work", ctx.params)'
PARK = 'return ctx.wait_signal("go")'


@pytest.fixture(scope="module")
def _opened(back_end, tmp_path_factory):
    world = StatefulWorld(tmp_path_factory.mktemp("behaviour")).on(back_end)
    with world.open() as runtime:
        yield world, runtime


@pytest.fixture
def world(_opened):
    """The cases share its store, so each has its own keys and names."""
    _opened[0].reset()
    return _opened[0]


@pytest.fixture
def rt(_opened):
    return _opened[1]


@pytest.fixture
def fresh(back_end, tmp_path):
    """A world whose store is empty, and not open."""
    world = StatefulWorld(tmp_path).on(back_end)
    yield world
    world.close()


def test_steps_run_once_and_are_retried_as_asked(rt, world, language, style):
    body = """
        first = await ctx.call("work", {"name": "a", "value": "è\\u0000😀"})
        retry = {"retry": {"attempts": 3, "backoff": 0.01}}
        return [first, await ctx.call("work", {"name": "b", "value": 2, "fails": 2}, retry)]"""
    run = rt.start(world.program(language, body, style=style))
    assert run.result() == ["è\0😀", 2]
    assert (world.names(), outcomes(run, 1)) == (list("abbb"), ["failed", "failed", "completed"])
    assert len({effect.key for effect in world.effects("b")}) == 1


def test_an_id_attaches_to_its_run_and_refuses_other_input(rt, world):
    program, id = world.program("python", ECHO), "order:7@shop"
    for _ in range(2):
        assert rt.run(program, {"name": "a", "value": 1}, id=id) == 1
    with pytest.raises(Refused):
        rt.run(program, {"name": "b"}, id=id)
    with pytest.raises(NotFound):
        rt.get(id.upper())
    assert world.names() == ["a"]


def test_fan_out(rt, world):
    body = 'return ctx.map(range(200), lambda n: ctx.call("work.async", {"name": "n", "value": n}))'
    assert rt.run(world.program("python", body)) == list(range(200))
    assert len({effect.key for effect in world.effects()}) == len(world.effects()) == 200


def test_timers_fire_when_due_in_memory_and_from_the_store(rt, world):
    body = """
        times = [ctx.now()]
        ctx.sleep(0.05)
        times.append(ctx.now())
        try:
            ctx.wait_signal("never", timeout=1.2)
        except TimeoutError:
            return [*times, ctx.now()]"""
    began, slept, timed_out = rt.run(world.program("python", body))
    assert slept >= began + 0.05 and timed_out >= slept + 1.2


def test_signals_are_buffered_ordered_and_taken_once(rt, world, language):
    wait = 'ctx.wait_signal("item")'
    program = world.program(language, f'ctx.wait_signal("go")\nreturn [{wait}, {wait}, {wait}]')
    run = rt.start(program, signal=("item", 1, "first"))
    for payload, id in [(9, "first"), (2, "second"), (9, "second"), (3, None)]:
        run.signal("item", payload, id=id)
    run.signal("go")
    assert run.result() == [1, 2, 3]
    with pytest.raises(AlreadyFinished):
        run.signal("item")


def test_a_request_gets_its_reply(rt, world):
    body = 'request = ctx.wait_request("double")\nctx.reply(request, request["payload"] * 2)'
    assert rt.start(world.program("javascript", body)).ask("double", 21) == 42


def test_approvals(rt, world):
    program = world.program("python", 'return ctx.wait_approval(reason="large")')
    approved, rejected = rt.start(program), rt.start(program)
    waits_for(approved, "approval"), waits_for(rejected, "approval")
    assert {run.id for run in rt.list(waiting_for="approval")} == {approved.id, rejected.id}
    approved.approve(by="ada", note="fine")
    rejected.reject(by="bo")
    assert approved.result() == {"approved": True, "by": "ada", "note": "fine"}
    assert rejected.wait().error.type == "Rejected"


def test_children_attached_and_detached(rt, world):
    rt.publish(world.program("javascript", ECHO), "echo")
    rt.publish(world.program("python", PARK), "waiter")
    body = """
        waiter = ctx.spawn("waiter", {}, detach=True)
        ctx.signal(waiter, "go", ctx.spawn("echo", ctx.params))
        return ctx.join(waiter)"""
    parent = world.program("python", body)
    run = rt.start(parent, {"name": "a", "value": 5})
    assert run.result() == 5
    assert [rt.get(id).info().parent for id in run.report().history.children] == [run.id] * 2
    assert failure(rt, parent, {"name": "b", "fails": 1}).type == "Flaky"


def test_continue_as_new_empties_the_journal_and_keeps_unread_signals(rt, world):
    body = """
        seen = [*ctx.params, ctx.wait_signal("item")]
        return seen if len(seen) == 4 else ctx.continue_as_new(seen)"""
    run = rt.start(world.program("python", body), [])
    for item in "abcd":
        run.signal("item", item)
    assert run.result() == list("abcd")
    assert (run.info().generation, len(run.report().history.steps)) == (3, 1)


def test_cancellation_reaches_a_childs_step_and_lets_it_clean_up(rt, world):
    body = """
        try:
            ctx.call("work", {"name": "busy", "gate": "never"})
        finally:
            ctx.call("work", {"name": "tidy"})"""
    rt.publish(world.program("python", body), "tidy")
    run = rt.start(world.program("python", 'ctx.spawn("tidy", id="tidy")'))
    world.wait_for("busy")
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert rt.get("tidy").wait().status == "cancelled"
    world.wait_for("busy stopped")
    assert len(world.effects("tidy")) == 1


def test_entities_take_operations_in_order_and_keep_nothing_of_a_failed_one(rt):
    payer, payee = rt.entity("Account", "pay/er é"), rt.entity("Account", "payee")
    for _ in range(10):
        payer.signal("add", {"cents": 3})
    with pytest.raises(OperationFailed, match="not enough"):
        payer.call("pay", {"to": "payee", "cents": 31})
    payer.call("pay", {"to": "payee", "cents": 20})
    until(payee.info)
    assert (payer.state(), payee.call("get")) == ({"balance": 10}, 20)
    assert {"pay/er é", "payee"} <= {each.key for each in rt.entities("Account")}


def test_locks_exclude_each_other_and_are_released_however_a_run_ends(rt, world):
    body = """
        with ctx.lock([["Account", key] for key in ctx.params]):
            if len(ctx.params) == 1:
                ctx.wait_signal("never")
            for key in ctx.params:
                cents = ctx.call_entity("Account", key, "get")
                ctx.call_entity("Account", key, "set", {"cents": cents + 1})"""
    program = world.program("python", body)
    holder = rt.start(program, ["x"])
    waits_for(holder, "signal")
    runs = [rt.start(program, keys) for keys in [["x", "y"], ["y", "x"]] * 3]
    waits_for(runs[-1], "lock")
    holder.cancel(force=True)
    for run in runs:
        run.result()
    assert [rt.entity("Account", key).call("get") for key in "xy"] == [6, 6]


def test_limits_on_a_capability_and_on_a_workflow(rt, world):
    body = 'ctx.map(range(3), lambda _: ctx.call("narrow", {"name": "n", "gate": "n"}))'
    runs = [rt.start(world.program("python", body)) for _ in range(2)]
    world.wait_for("n", times=2)
    world.release("n")
    assert ([run.wait().status for run in runs], world.peak("n")) == (["completed"] * 2, 2)

    rt.publish(world.program("python", PARK), "one")
    first = rt.start("one")
    waits_for(first, "signal")
    second = rt.start("one", signal=("go", 2))
    waits_for(second, "queue")
    first.signal("go")
    assert second.result() == 2


def test_a_machine_goes_through_its_phases_and_snapshots(rt, world):
    assert rt.run("trip", {"to": "Rome", "rest": 0.02}) == ["home", "road", "Rome"]
    world.release("leave")
    turns = [str(turn) for turn in range(1, 41)]
    assert rt.run("chat", {"turns": 40, "line": "x" * 5000}) == [40, turns]


def test_a_schedule_starts_a_run_at_its_tick(rt, world):
    rt.publish(world.program("python", ECHO), "job")
    rt.schedule("often", "job", "* * * * * *", params={"name": "tick"})
    assert [each.name for each in rt.schedules()] == ["often"]
    world.wait_for("tick")
    rt.unschedule("often")
    until(lambda: {run.status for run in rt.list(workflow="job")} == {"completed"})
    assert (len(rt.list(workflow="job")), rt.schedules()) == (len(world.effects()), [])


def test_a_transient_run_leaves_its_record(rt, world):
    run = rt.start(world.program("python", ECHO), {"name": "a", "value": 1}, profile="transient")
    assert run.result() == 1
    assert (run.info().tier, outcomes(run)) == ("none", ["completed"])


def test_large_values(rt, world):
    text = "0123456789abcdef" * (9 << 16)  # more than a page
    body = 'return ctx.call("work", {"name": "a", "value": ctx.wait_signal("go")})'
    run = rt.start(world.program("python", body), signal=("go", text))
    run.wait()
    intact = rt.get(run.id).result() == text  # or a failure would show all of it
    assert intact and run.replay().matches


def test_a_report_shows_a_run_as_it_stands(rt, world):
    body = f'ctx.log("hello")\nctx.set_status([1])\nctx.call("work", ctx.params)\n{PARK}'
    program = world.program("python", body)
    run = rt.start(program, {"name": "a", "value": 4})
    assert waits_for(run, "signal").name == "go"
    report = rt.get(run.id).report()
    steps = [(step.op, step.status, step.result) for step in report.history.steps]
    assert steps == [("call", "completed", 4), ("wait_signal", "waiting", None)]
    assert ([log.text for log in report.history.logs], report.info.custom_status) == (
        ["hello"],
        [1],
    )
    assert run.source().entry == program.name


def test_retry_resumes_at_the_failed_step(rt, world):
    body = 'ctx.call("work", {"name": "a"})\nreturn ctx.call("trip", {"to": "Oslo"})[-1]'
    world.release("storm")
    run = rt.start(world.program("python", body))
    with pytest.raises(RunFailed, match="no ferry"):
        run.result()
    (world.folder / "gate-storm-all").unlink()
    run.retry()
    assert (run.result(), len(world.effects("a"))) == ("Oslo", 1)


def test_an_upgrade_needs_source_that_replays(rt, world):
    def program(name, result):
        body = f'ctx.call("work", {{"name": "{name}"}})\nctx.wait_signal("go")\nreturn {result}'
        return world.program("python", body)

    run = rt.start(program("a", 1))
    waits_for(run, "signal")
    with pytest.raises(Refused, match="does not fit"):
        run.upgrade(program("b", 2))
    run.upgrade(program("a", 3))
    run.signal("go")
    assert (run.result(), world.names()) == (3, ["a"])


def test_runs_are_listed_and_pruned(fresh):
    def ids(**query):
        return "".join(run.id for run in rt.list(**query))

    echo = fresh.program("python", ECHO)
    with fresh.open() as rt:
        rt.run(echo, {"name": "a"}, id="a")
        failure(rt, echo, {"name": "b", "fails": 1}, id="b")
        rt.run(echo, {"name": "c"}, id="c")
        parked = rt.start(fresh.program("python", PARK), id="d")
        waits_for(parked, "signal")
        assert (ids(), ids(limit=2), ids(after="c")) == ("dcba", "dc", "ba")
        assert (ids(status="completed"), ids(workflow=echo.stem)) == ("ca", "cba")
        assert (ids(waiting_for="signal"), ids(since=time.time() + 60)) == ("d", "")

        assert (rt.prune("1h"), rt.prune(0, dry_run=True), rt.prune(0, status="failed")) == (
            0,
            3,
            1,
        )
        assert (rt.prune(0), ids()) == (2, "d")
        assert rt.run(echo, {"name": "again", "value": 2}, id="a") == 2
        assert len(rt.get("a").report().history.steps) == 1


def test_another_process_takes_up_all_that_a_killed_one_left(fresh):
    body = """
        ctx.call("work", {"name": "a"})
        ctx.call_entity("Account", "k", "add", {"cents": 7})
        return ctx.parallel([
            lambda: ctx.call("work", {"name": "b", "gate": "b", "value": 2}),
            lambda: ctx.call("trip", {"to": "Bern", "gate": "b"})[-1],
            lambda: ctx.wait_signal("go"),
        ])"""
    host = fresh.host(fresh.program("python", body), id="r")
    fresh.wait_for("b"), fresh.wait_for("travel")
    host.kill()
    fresh.release("b")
    with fresh.open() as rt:
        rt.get("r").signal("go", 3)
        assert rt.get("r").result() == [2, "Bern", 3]
        assert outcomes(rt.get("r"), 2) == ["cut", "completed"]
        assert rt.entity("Account", "k").state() == {"balance": 7}
    assert sorted(fresh.names()) == ["a", "arrive", "b", "b", "pack", "travel", "travel"]
