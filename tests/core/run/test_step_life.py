"""A call from its request to its end, one turn at a time."""

import pytest
from support.turns import CLIENT, ByHand, one_step, sent, written

from ripresa.core.trials import CRASHES_BEFORE_HALT
from ripresa.core.turn import CallOptions
from ripresa.protocol.errors import Failure
from ripresa.protocol.messages import Acquire, Finished, Quota, Release, Reply, RetryRun
from ripresa.protocol.operations import Retry


def calling(**options):
    run = ByHand(program=one_step("call", name="work", args={"n": 1}))
    run.host.handlers["work"] = CallOptions(**options)
    return run


def test_a_call_takes_two_turns():
    run = calling()
    first = run.start()
    assert written(first) == ["Started", "Requested", "Attempted"]
    (effect,) = first.effects
    assert (effect.name, effect.args, run.status) == ("work", b'{"n": 1}', "running")
    second = run.finish(effect, 5)
    assert written(second) == ["Settled", "Ended"]
    assert (run.status, second.records[-1].value) == ("completed", "5")


def test_no_attempt_is_recorded_until_the_worker_has_room():
    run = calling()
    run.host.has_room = False
    assert written(run.start()) == ["Started", "Requested"]
    run.host.has_room = True
    assert written(run.take()) == ["Attempted"]


def test_retries_back_off_keep_their_key_and_run_out():
    run = calling(retry=Retry(attempts=3, backoff=10))
    effects = run.start().effects
    for pause in (10, 20):
        assert written(run.fail(effects[-1])) == ["Retrying"]
        run.crash()
        assert run.take().effects == []
        assert run.instance.wake_at == run.now + pause
        effects += run.wake().effects
    assert [each.ticket.attempt for each in effects] == [1, 2, 3]
    assert len({each.ticket.idempotency_key for each in effects}) == 1
    run.fail(effects[-1])
    assert (run.status, run.instance.head.error.type) == ("failed", "Broken")


def test_a_retry_does_not_overlap_an_attempt_that_timed_out():
    run = calling(retry=Retry(backoff=1), timeout=5)
    (effect,) = run.start().effects
    assert effect.timeout == 5
    error = Failure("TimeoutError", "TimeoutError", "too slow")
    run.take(Finished(effect.ticket, error=error, error_types=("TimeoutError",), timed_out=True))
    assert run.wake().effects == []
    run.host.executing.clear()
    assert run.take().effects[0].ticket.attempt == 2


def test_after_a_crash_the_call_is_attempted_again_and_the_old_attempt_is_ignored():
    run = calling()
    (lost,) = run.start().effects
    run.crash()
    turn = run.take()
    assert written(turn) == ["Crashed", "Attempted"]
    assert turn.effects[0].ticket.idempotency_key == lost.ticket.idempotency_key
    assert written(run.take(Finished(lost.ticket, '"late"'))) == []
    assert run.finish(turn.effects[0], "new").records[-1].value == '"new"'


def test_a_call_that_keeps_crashing_is_tried_and_then_halts_the_run():
    run = calling()
    effects = run.start().effects
    for _ in range(CRASHES_BEFORE_HALT):
        run.crash()
        effects += run.take().effects
    assert [each.trial and each.trial.crashes for each in effects] == [None, None, 2, 3, 4]
    assert (run.status, run.instance.head.error.type) == ("halted", "CrashLoop")
    (again,) = run.take(RetryRun()).effects
    run.finish(again)
    assert run.status == "completed"


@pytest.mark.parametrize("how", ["crash", "timed_out", "interrupted"])
def test_an_at_most_once_call_with_no_result_is_never_repeated(how):
    run = calling(at_most_once=True, retry=Retry())
    (effect,) = run.start().effects
    if how == "crash":
        run.crash()
    turn = run.take() if how == "crash" else run.fail(effect, **{how: True})
    assert (turn.effects, run.instance.head.error.type) == ([], "OutcomeUnknown")
    turn = run.take(RetryRun(reply_to=CLIENT))
    assert (turn.effects, sent(turn, Reply)[0].error.type) == ([], "Refused")


def test_a_withdrawn_attempt_does_not_count():
    run = calling()
    (effect,) = run.start().effects
    turn = run.finish(effect, interrupted=True)
    assert written(turn) == ["Withdrawn", "Attempted"]
    assert turn.effects[0].ticket == effect.ticket


def test_a_call_holds_its_permit_only_for_the_attempt():
    run = calling(quota=Quota(concurrency=1), retry=Retry())
    turn = run.start()
    (asked,) = sent(turn, Acquire)
    assert (turn.effects, run.status) == ([], "waiting")
    (effect,) = run.take(Reply(asked.reply_to.token)).effects
    assert sent(run.fail(effect), Release) == [Release(asked.holder)]
    turn = run.wake()
    assert (turn.effects, len(sent(turn, Acquire))) == ([], 1)
