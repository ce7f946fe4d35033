"""A run from before a restore halts in place of an at-most-once step, until it is retried."""

import pytest
from support.turns import CLIENT, ByHand, one_step, request, sent, written

from ripresa.core.turn import CallOptions, Restores
from ripresa.protocol.hostapi import Begin, Cancel, Completion, Return
from ripresa.protocol.messages import CancelRun, RetryRun, SetSchedule, Start, Timetable


def restored(program, times=1):
    run = ByHand(program=program)
    run.host.handlers["once"] = CallOptions(at_most_once=True)
    run.host.restores = Restores(times, run.now)
    return run


def retry(run):
    return run.take(RetryRun(reply_to=CLIENT))


@pytest.mark.parametrize(("name", "restores"), [("work", 0), ("once", 1)])
def test_other_steps_and_newer_runs_go_on(name, restores):
    assert len(restored(one_step("call", name=name)).start(restores=restores).effects) == 1


def test_it_halts_until_it_is_retried_even_through_a_crash():
    run = restored(one_step("call", name="once"))
    assert run.start().effects == []
    run.crash()
    assert run.take().effects == []
    error = run.instance.head.error
    assert (run.status, error.type, error.place) == ("halted", "Restored", "main.py:1")
    (effect,) = retry(run).effects
    assert effect.ticket.idempotency_key in error.message
    run.finish(effect)
    assert run.status == "completed"


def two_calls(first, second, together):
    def program(event):
        calls = [request("a", "call", name=first), request("b", "call", name=second)]
        if isinstance(event, Begin):
            return calls if together else calls[:1]
        return [Return("null")] if event.key == "b" else [] if together else calls[1:]

    return program


def test_a_retry_allows_the_later_steps_until_the_next_restore():
    for times, status in [(1, "running"), (2, "halted")]:
        run = restored(two_calls("once", "once", together=False))
        run.start()
        (effect,) = retry(run).effects
        run.crash()
        run.host.restores = Restores(times, run.now)
        run.finish(effect)
        assert run.status == status


@pytest.mark.parametrize("names", [("work", "once"), ("once", "work"), ("once", "once")])
def test_the_steps_beside_the_halt_are_each_attempted_once(names):
    run = restored(two_calls(*names, together=True))
    turn = run.start()
    assert written(turn).count("Halted") == 1
    assert "once" not in [effect.name for effect in turn.effects]
    effects = turn.effects + retry(run).effects
    assert sorted(effect.name for effect in effects) == sorted(names)


def test_the_retry_of_another_halt_allows_nothing():
    run = restored(two_calls("work", "once", together=False))
    run.start()
    while run.status != "halted":
        run.crash()
        run.take()
    assert run.instance.head.error.type == "CrashLoop"
    (effect,) = retry(run).effects
    assert run.finish(effect).effects == []
    assert run.instance.head.error.type == "Restored"


def test_clean_up_cannot_halt_so_its_step_has_an_unknown_outcome():
    errors = []

    def program(event):
        if isinstance(event, Begin):
            return [request("wait", "sleep", duration=100)]
        if isinstance(event, Cancel):
            return [request("refund", "call", name="once")]
        assert isinstance(event, Completion)
        errors.append(event.error.type)
        return [request("rest", "call", name="work")]

    run = restored(program)
    run.start()
    effects = run.take(CancelRun()).effects + run.wake().effects
    assert (errors, [effect.name for effect in effects]) == (["OutcomeUnknown"], ["work"])


def test_only_a_tick_that_the_other_store_could_have_taken_is_in_doubt():
    def tick(seen_at):
        schedule.host.restores = Restores(1, seen_at)
        (start,) = sent(schedule.wake(), Start)
        return start.restores

    for downtime, first in [(1, 0), (-1, 1)]:
        schedule = ByHand("schedule/s")
        schedule.take(SetSchedule(Timetable("flow", "* * * * *", "UTC", "{}", "once", "allow")))
        assert tick(schedule.instance.wake_at + downtime) == first
        # Later workers start after later ticks, which says nothing about the other store.
        assert tick(schedule.instance.wake_at + 1) == 1
