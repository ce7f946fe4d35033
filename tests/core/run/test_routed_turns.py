"""A run's side of remote steps, turn by turn."""

import msgspec
from support.turns import ByHand, one_step, request, sent, written

from ripresa.core.turn import Effect, Peer
from ripresa.protocol.hostapi import Begin
from ripresa.protocol.messages import Assign, Finished, Report, Terms


def with_a_peer(program):
    run = ByHand(program=program)
    run.host.others = [Peer("other", {"far": 1})]
    return run


def ticket_of(turn):
    (assign,) = sent(turn, Assign)
    return msgspec.msgpack.decode(assign.effect, type=Effect).ticket


def test_a_quick_remote_step_takes_two_turns():
    run = with_a_peer(one_step("call", name="far"))
    ticket = ticket_of(run.start())
    turn = run.take(Report(ticket, began_at=run.now, finished=Finished(ticket, "1")))
    assert written(turn) == ["Attempted", "Settled", "Ended"]


def test_the_loss_of_the_runs_worker_is_no_crash_of_the_step():
    run = with_a_peer(one_step("call", name="far"))
    ticket = ticket_of(run.start())
    run.take(Report(ticket, Terms(at_most_once=True), began_at=run.now))
    run.crash()
    turn = run.take()
    assert (written(turn), turn.sends, run.status) == ([], [], "running")


def test_a_worker_that_was_taken_for_dead_has_no_say_in_a_step_that_has_gone_elsewhere():
    run = with_a_peer(one_step("call", name="work"))
    (effect,) = run.start().effects
    run.crash()
    run.host.handlers, run.host.others = {}, [Peer("other", {"work": 1})]
    assert ticket_of(run.take()).attempt == 2
    turn = run.take(Finished(effect.ticket, interrupted=True))
    assert (written(turn), sent(turn, Assign)) == ([], [])


def test_a_run_that_only_waits_for_remote_steps_is_parked():
    run = with_a_peer(one_step("call", name="far"))
    run.take(Report(ticket_of(run.start()), began_at=run.now))
    assert run.instance.busy
    while run.instance.wake_at is not None:
        run.wake()
    assert not run.instance.busy


def test_a_wide_fan_out_is_routed_over_several_turns():
    def program(event):
        steps = [request(f"step {n}", "call", name="far") for n in range(2500)]
        return steps if isinstance(event, Begin) else []

    run = with_a_peer(program)
    counts = [len(sent(turn, Assign)) for turn in (run.start(), run.wake(), run.wake())]
    assert sum(counts) == 2500 and max(counts) < 1100
