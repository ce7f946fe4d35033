"""Machines: declared phases over a typed state."""

import pytest
from support.runs import failure, until
from support.stateful import waits_for

from ripresa import App, Done, Refused, RunCancelled

ROUTE = ["home", "road", "Rome"]


def test_a_machine_runs_its_phases_in_the_checkpoint_tier(rt, world):
    run = rt.start("trip", {"to": "Rome", "gate": "go"})
    world.wait_for("travel")
    assert (run.info().tier, run.info().phase) == ("checkpoint", "travel")
    world.release("go")
    assert run.result() == ROUTE
    assert len({effect.key for effect in world.effects()}) == 3


def test_a_program_calls_a_machine_as_one_step(rt, world, language, style):
    body = 'return await ctx.call("trip", {"to": "Rome"})'
    run = rt.start(world.program(language, body, style=style))
    assert run.result() == ROUTE
    (step,) = run.report().history.steps
    assert (rt.get(step.run).info().tier, rt.get(step.run).info().parent) == ("checkpoint", run.id)


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({}, "params.to is missing"),
        ({"to": 1}, "params.to should be a valid string"),
        ({"to": "Rome", "gaet": "go"}, "params.gaet is not expected"),
    ],
)
def test_params_must_fit_the_fields(rt, world, params, problem):
    with pytest.raises(Refused, match=problem):
        rt.start("trip", params)
    caller = world.program("python", 'ctx.call("trip", ctx.params)')
    assert problem in failure(rt, caller, params).message
    assert world.names() == []


def test_an_undeclared_phase_is_an_error(rt):
    error = failure(rt, "trip", {"to": "Rome", "then": "fly"})
    assert error.type == "UndeclaredPhase"
    assert "trip.travel returned 'fly'" in error.message
    with pytest.raises(Refused, match="no such method"):
        App().machine("m", phases=["begin"])(type("Empty", (), {}))


def test_recovery_runs_no_earlier_phase(world):
    with world.client() as rt:
        run, host = rt.start("trip", {"to": "Rome", "gate": "go"}), world.host()
        world.wait_for("travel")
        host.kill()
        world.release("go")
        assert rt.resume(run.id).result() == ROUTE
    assert world.names() == ["pack", "travel", "travel", "arrive"]
    assert len({effect.key for effect in world.effects("travel")}) == 1


def test_what_recovery_reads_does_not_grow_with_the_phases_passed(world):
    with world.client() as rt:
        run, host = rt.start("chat", {"turns": 1500}, id="r"), world.host()
        until(lambda: run.info().phase == "leave")
        host.kill()
        assert world.log_bytes("run/r") < 80_000
        world.release("leave")
        assert rt.resume("r").result() == [1500, []]
    talks = world.effects("talk")
    assert len(talks) == len({talk.key for talk in talks}) == 1500


def test_a_growing_transcript_is_written_a_bounded_number_of_times(world):
    turns, line = 400, "x" * 1000
    with world.client() as rt:
        run = rt.start("chat", {"turns": turns, "line": line})
        world.sql("CREATE TABLE written (bytes)")
        world.sql(
            "CREATE TRIGGER tally AFTER INSERT ON log"
            " BEGIN INSERT INTO written VALUES (length(new.entry)); END"
        )
        host = world.host()
        until(lambda: run.info().phase == "leave")
        host.kill()
        world.release("leave")
        assert rt.resume(run.id).result() == [turns, [str(n + 1) for n in range(turns)]]
    assert 1 < world.sql("SELECT sum(bytes) FROM written")[0][0] / (turns * len(line)) < 5


def test_a_retry_resumes_at_the_failed_phase_without_its_changes(rt, world, language):
    world.release("storm")
    run = rt.start(world.program(language, 'return ctx.call("trip", {"to": "Rome"})'))
    assert run.wait().error.type == "Storm"
    (world.folder / "gate-storm-all").unlink()
    run.retry()
    assert run.result() == ROUTE
    assert world.names() == ["pack", "travel", "travel", "arrive"]


def test_a_retry_policy_gives_each_attempt_the_saved_state(rt, world):
    attempts = []

    @world.app.machine("stubborn", phases=["push"], retry={"attempts": 3, "backoff": 0})
    class Stubborn:
        pushes: int = 0

        def push(self):
            self.pushes += 1
            attempts.append(self.pushes)
            if len(attempts) < 3:
                raise OSError
            return Done(attempts)

    assert rt.run("stubborn") == [1, 1, 1]


def test_a_pause_is_a_durable_timer(world):
    with world.open() as rt:
        assert rt.run("trip", {"to": "Rome", "rest": 0.1}) == ROUTE
        assert world.effects("travel")[0].at - world.effects("pack")[0].at >= 0.1
        timer = waits_for(rt.start("trip", {"to": "Rome", "rest": "30d"}, id="r"), "timer")
    assert timer.until - world.effects("pack")[1].at == pytest.approx(30 * 86_400, abs=60)
    with world.open() as rt:
        run = rt.resume("r")
        assert run.info().waiting_for == (timer,)
        run.cancel()
        with pytest.raises(RunCancelled):
            run.result()


@pytest.mark.parametrize("end", ["cancel", "timeout"])
def test_a_machine_ends_with_the_step_that_called_it(rt, world, language, end):
    options = '{"timeout": 0.2}' if end == "timeout" else "{}"
    body = f'ctx.call("trip", {{"to": "Rome", "gate": "go"}}, {options})'
    run = rt.start(world.program(language, body))
    if end == "cancel":
        world.wait_for("travel")
        run.cancel()
    machine = until(lambda: rt.list(workflow="trip", limit=1, since=run.info().created_at))[0].id
    # Clean-up waits for the phase's thread, which does not look whether it is cancelled.
    until(lambda: (info := rt.get(machine).info()).cancelling or info.status == "cancelled")
    world.release("go")
    assert run.wait().error.type == {"cancel": "Cancelled", "timeout": "TimeoutError"}[end]
    assert rt.get(machine).wait().status == "cancelled"
