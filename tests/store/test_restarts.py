"""Delayed starts, and starts that give a finished run's id to a new run."""

import time

import pytest
from support.command_line import Project
from support.runs import World, until
from support.stateful import waits_for

from ripresa import AlreadyFinished, Refused, RunCancelled

# It reads one signal, and is deaf until the test opens the gate of that name.
ONE = """
    item = ctx.wait_signal("item")
    return ctx.call("work", {"name": item, "gate": item, "value": item})"""


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.close()


def send(rt, program, item, **options):
    return rt.start(program, id="r", signal=("item", item, item), restart=True, **options)


def test_a_delayed_run_outlives_its_process_and_begins_no_sooner(world, back_end):
    program = world.on(back_end).program("python", 'return [ctx.now(), ctx.wait_signal("go")]')
    with world.open() as rt:
        asked_at = time.time()
        rt.start(program, id="soon", delay="1500ms", signal=("go", 1))
        late = rt.start(program, delay="1d")
        assert waits_for(late, "timer").until == pytest.approx(asked_at + 86_400, abs=100)
    with world.open() as rt:
        began_at, signal = rt.get("soon").result()
        assert began_at >= asked_at + 1.4 and signal == 1 and rt.get("soon").replay().matches
        rt.get(late.id).cancel()
        assert (rt.get(late.id).wait().status, rt.get(late.id).info().step_count) == (
            "cancelled",
            0,
        )


def test_a_delayed_run_takes_no_place_under_a_limit(world):
    world.app.limit("job", concurrency=1)
    with world.open() as rt:
        rt.publish(world.program("python", "return 1"), "job")
        rt.start("job", delay="1d")
        assert rt.run("job") == 1


def test_a_new_run_takes_each_signal_that_the_last_left_unread(world, back_end, language):
    program = world.on(back_end).program(language, ONE)
    with world.open() as rt:
        first = send(rt, program, "a", labels={"batch": "1"})
        world.wait_for("a")
        created_at = first.info().created_at
        send(rt, program, "b"), send(rt, program, "c", labels={"batch": "2"})
        first.signal("item", "plain")
        for gate in "abcd":
            world.release(gate)
        assert first.result() == "c"
        [listed] = rt.list(labels={"batch": "2"})
        assert listed.created_at > created_at and rt.list(labels={"batch": "1"}) == []

        assert send(rt, program, "a").result() == "c"  # It is a repeat.
        assert send(rt, program, "d").result() == "d"
        assert first.replay().matches
    assert world.names() == list("abcd") and len({each.key for each in world.effects()}) == 4


def test_a_finished_id_can_be_given_to_other_work(world):
    with world.open() as rt:
        failed = rt.start(world.program("python", "1 / 0"), id="r")
        failed.wait()
        run = rt.start(world.program("python", "return ctx.params"), 2, id="r", restart=True)
        assert run.result() == 2
        assert "has failed: program0.py:2: ZeroDivisionError" in run.report().history.logs[0].text
        with pytest.raises(AlreadyFinished):
            run.signal("item")


def test_a_signal_survives_new_generations_a_cancel_and_a_kill(world):
    body = """
        if ctx.params == {}:
            ctx.wait_signal("item")
            ctx.wait_signal("go")
            ctx.continue_as_new("later")
        ctx.call("work", {"name": "deaf", "gate": "never"})"""
    program, host = world.program("python", body), world.host()
    with world.client() as rt:
        run = send(rt, program, "a")
        send(rt, program, "b"), run.signal("go")
        world.wait_for("deaf")
        host.kill()
        world.host()
        run.cancel(force=True)
        until(lambda: [each.result for each in run.report().history.steps[:1]] == ["b"])
        assert run.info().generation == 0


def test_a_program_that_never_reads_it_is_not_restarted_for_ever(world):
    deaf = world.program("python", 'ctx.call("work", {"name": "deaf"})')
    with world.open() as rt:
        run = send(rt, deaf, "a")
        run.result()
        assert world.names() == ["deaf"] * 2
        world.release("a")
        assert rt.start(world.program("python", ONE), id="r", restart=True).result() == "a"


def test_a_second_cancel_stops_it(world):
    with world.open() as rt:
        run = send(rt, world.program("python", 'ctx.sleep("1d")'), "a")
        run.cancel(force=True), run.cancel(force=True)
        with pytest.raises(RunCancelled):
            run.result()


def test_two_cancels_stop_a_backlog_and_the_next_start_takes_it_up(world):
    program = world.program("python", 'ctx.set_status(ctx.wait_signal("item"))\nctx.sleep("1d")')
    with world.open() as rt:
        run, *_ = [send(rt, program, item) for item in "abcd"]
        for item in "ab":
            until(lambda item=item: run.info().custom_status == item)
            run.cancel(force=True)
        assert run.wait().status == "cancelled"
        send(rt, program, "e")
        until(lambda: run.info().custom_status == "c")


def test_an_upgrade_holds_for_the_next_run(world):
    body = 'ctx.wait_signal("item") == "a" and ctx.wait_signal("go")\nreturn '
    old, new = world.program("python", body + '"old"'), world.program("python", body + '"new"')
    with world.open() as rt:
        run = send(rt, old, "a")
        send(rt, old, "b")
        until(lambda: run.info().step_count == 2)
        run.upgrade(new), run.signal("go")
        assert run.result() == "new"
        assert [step.result for step in run.report().history.steps] == ["b"]


def test_a_fork_keeps_the_delayed_time_and_has_no_successor(world):
    body = """
        ctx.set_status(now := ctx.now())
        return [now, ctx.wait_signal("item"), ctx.wait_signal("go")]"""
    program = world.program("python", body)
    with world.open() as rt:
        run = send(rt, program, "a", delay="200ms")
        send(rt, program, "b")
        until(lambda: run.info().step_count == 2)
        fork = run.fork(1)
        fork.signal("go", 1)
        assert fork.result() == [run.info().custom_status, "a", 1]


def test_hooks_hear_of_each_run(world):
    heard = []
    world.app.on_finish(lambda run: heard.append((run.status, run.result)))
    program = world.program("python", ONE)
    with world.open() as rt:
        send(rt, program, "a"), send(rt, program, "b")
        world.release("a"), world.release("b")
        until(lambda: len(heard) == 2)
    assert sorted(heard) == [("completed", "a"), ("completed", "b")]


def test_what_is_refused_changes_nothing(world):
    quick = world.program("python", "return 1")
    with world.open() as rt:
        rt.publish(quick, "quick")
        rt.run(world.program("python", 'ctx.spawn("quick", id="child")'))
        rt.start(quick, id="theirs", owner="ada").result()
        rt.start(world.program("python", 'ctx.sleep("1d")'), id="busy")
        for options, message in [
            ({"id": "child"}, "is taken"),
            ({"id": "theirs"}, "is taken"),
            ({"id": "busy"}, "exists, with another program"),
            ({}, "needs an id"),
            ({"id": "new", "profile": "transient"}, "need a durable run"),
            ({"id": "new", "delay": "soon"}, "not a duration"),
        ]:
            with pytest.raises(Refused, match=message):
                rt.start(quick, restart=True, **options)
        assert len(rt.list()) == 4 and rt.get("theirs").info().options.owner == "ada"


def test_the_command_line(tmp_path):
    ripresa = Project(tmp_path)
    job = ripresa.write("job.py", "def run(ctx):\n    return ctx.params\n")
    assert ripresa("run", job, "--id", "r", "--params", "1").json == 1
    info = ripresa("start", job, "--id", "r", "--restart", "--delay", "2d", "--json").json
    assert (info["status"], info["waiting_for"][0]["kind"]) == ("waiting", "timer")
    assert "waiting for a timer, due in" in ripresa("show", "r").out
