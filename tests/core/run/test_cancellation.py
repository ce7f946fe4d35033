"""Cancellation, clean-up and stragglers, one turn at a time."""

from support.turns import CLIENT, ByHand, one_step, request, sent, written

from ripresa.protocol.hostapi import Abandon, Begin, Cancel, Return
from ripresa.protocol.messages import CancelRun, Reply


def cleans_up(event):
    if isinstance(event, Begin):
        return [request("main", "call", name="work")]
    if isinstance(event, Cancel):
        return [Abandon("main"), request("undo", "call", name="work")]
    return [Return('"done"')]


def test_clean_up_starts_only_when_the_cancelled_attempt_has_stopped():
    run = ByHand(program=cleans_up)
    (main,) = run.start(watcher=CLIENT).effects
    turn = run.take(CancelRun())
    assert (turn.cancels, turn.effects) == ([main.ticket], [])
    run.host.executing.clear()
    (undo,) = run.take().effects
    turn = run.finish(undo)
    assert (run.status, sent(turn, Reply)[0].error.kind) == ("cancelled", "Cancelled")


def test_an_attempt_that_never_stops_delays_clean_up_only_until_the_limit():
    run = ByHand(program=cleans_up)
    run.start()
    run.take(CancelRun())
    assert run.instance.wake_at == run.now + run.host.limits.cleanup_seconds
    assert len(run.wake().effects) == 1


def test_a_run_is_not_cancelled_until_its_work_has_stopped():
    run = ByHand(program=one_step("call", name="work"))
    run.start()
    assert written(run.take(CancelRun()))[-1] == "Ending"
    assert run.status == "running"
    run.host.executing.clear()
    assert written(run.take()) == ["Stopped", "Ended"]


def test_a_forced_cancellation_skips_clean_up():
    run = ByHand(program=cleans_up)
    (main,) = run.start().effects
    turn = run.take(CancelRun(force=True))
    assert (run.status, turn.cancels, turn.effects) == ("cancelled", [main.ticket], [])


def test_a_cancellation_for_another_run_of_the_same_id_is_ignored():
    run = ByHand(program=cleans_up)
    run.start()
    assert written(run.take(CancelRun(incarnation="earlier"))) == []
