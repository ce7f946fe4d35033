"""Signals and timers, one turn at a time."""

import pytest
from support.turns import CLIENT, ByHand, one_step, request, sent, written

from ripresa.protocol.hostapi import Begin, Return
from ripresa.protocol.messages import Reply, Signal


def test_a_sleep_keeps_its_time_through_a_crash():
    run = ByHand(program=one_step("sleep", duration=60))
    run.start()
    due = run.now + 60
    run.crash()
    run.now += 59
    assert (written(run.take()), run.instance.wake_at) == ([], due)
    assert written(run.wake()) == ["Settled", "Ended"]


def test_a_signal_settles_the_wait_and_its_sender_gets_a_receipt():
    run = ByHand(program=one_step("wait_signal", name="go"))
    run.start()
    assert written(run.take(Signal("other", "1"))) == ["Signalled"]
    turn = run.take(Signal("go", "2", reply_to=CLIENT))
    assert written(turn) == ["Signalled", "Taken", "Settled", "Ended"]
    assert (turn.records[-1].value, sent(turn, Reply)) == ("2", [Reply(CLIENT.token)])


def test_early_signals_are_kept_in_order_and_a_repeated_id_is_dropped():
    def program(event):
        if isinstance(event, Begin):
            return [request("nap", "sleep", duration=5)]
        following = {"nap": "first", "first": "second"}.get(event.key)
        return [request(following, "wait_signal", name="go") if following else Return(event.value)]

    run = ByHand(program=program)
    run.start()
    run.take(Signal("go", "1", id="a"))
    run.crash()
    run.take(Signal("go", "1", id="a"), Signal("go", "2", id="b"))
    assert run.wake().records[-1].value == "2"


@pytest.mark.parametrize(("sent_after", "status"), [(9, "completed"), (11, "failed")])
def test_a_signal_and_a_timeout_are_ordered_by_their_times_while_no_worker_is_up(
    sent_after, status
):
    run = ByHand(program=one_step("wait_signal", name="go", timeout=10))
    run.start()
    run.crash()
    run.host.drives, run.now = False, run.now + sent_after
    run.take(Signal("go", "1"))
    assert run.status == "pending"
    run.crash()
    run.host.drives, run.now = True, run.now + 100
    run.take()
    assert run.status == status
