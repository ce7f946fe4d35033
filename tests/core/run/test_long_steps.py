"""Deadlines, jitter, chosen pauses and progress, one turn at a time."""

import pytest
from support.turns import ByHand, one_step, written

from ripresa.core.attempts import pause_before_retry
from ripresa.core.turn import CallOptions
from ripresa.protocol.errors import Failure
from ripresa.protocol.limits import Limits
from ripresa.protocol.messages import Finished, Progress, Ticket
from ripresa.protocol.operations import Retry


def calling(**options):
    run = ByHand(program=one_step("call", name="work"))
    run.host.handlers["work"] = CallOptions(**options)
    return run


def pause(retry, attempt=1, key="key", asked=None):
    ticket = Ticket(0, attempt, key)
    return pause_before_retry(retry, Finished(ticket, error_types=("Busy",), retry_after=asked))


def test_jitter_spreads_steps_and_is_the_same_each_time():
    retry = Retry(backoff=100, jitter=0.5)
    pauses = [pause(retry, key=str(n)) for n in range(200)]
    assert pauses == [pause(retry, key=str(n)) for n in range(200)]
    assert len(set(pauses)) == 200 and 50 < min(pauses) < 55 and 95 < max(pauses) <= 100
    assert pause(Retry(backoff=100)) == 100
    assert all(60 <= pause(retry, key=str(n), asked=60) < 90 for n in range(50))


@pytest.mark.parametrize(
    ("retry", "attempt", "expected"),
    [
        (None, 2, 900),
        (None, 3, None),
        (Retry(attempts=1), 1, None),
        (Retry(on=("OSError",), max_backoff=1), 1, 900),
        (Retry(never=("Busy",)), 1, None),
        (Retry(deadline="1d"), 500, 900),
        (Retry(attempts=5, deadline="1d"), 5, None),
    ],
)
def test_a_chosen_pause_meets_the_policy(retry, attempt, expected):
    assert pause(retry, attempt, asked=900) == expected


def test_a_pause_that_would_pass_the_deadline_gives_the_error_at_once():
    run = calling(retry=Retry(backoff=10, max_backoff=10, deadline=95))
    (effect,) = run.start().effects
    for _ in range(9):
        run.fail(effect)
        run.crash()
        run.take()
        (effect,) = run.wake().effects
    run.fail(effect)
    assert (run.status, run.instance.head.error.type, run.now) == ("failed", "Broken", 1090)


@pytest.mark.parametrize(("once", "error"), [(False, "TimeoutError"), (True, "OutcomeUnknown")])
def test_the_deadline_cuts_off_a_running_attempt(once, error):
    run = calling(retry=Retry(deadline=60), at_most_once=once)
    (effect,) = run.start().effects
    assert run.wake().cancels == [effect.ticket]
    assert (run.instance.head.error.type, run.now) == (error, 1060)


def test_the_deadline_ends_a_retry_that_never_gets_room():
    run = calling(retry=Retry(deadline=60))
    run.fail(*run.start().effects)
    run.host.has_room = False
    assert run.wake().effects == []
    run.wake()
    assert run.now == 1060 and "its last error was Broken" in run.instance.head.error.message


def test_unlimited_attempts_last_until_the_deadline_in_a_small_journal():
    run = calling(retry=Retry(backoff=0.001, max_backoff=0.001, deadline="30d"))
    run.host.limits = Limits(journal_bytes=40_000)
    error = Failure("StepError", "Down", "x" * 4000)
    (effect,) = run.start().effects
    while "Retrying" in written(run.finish(effect, error=error, error_types=("Down",))):
        (effect,) = run.wake().effects
    assert (run.instance.head.error.type, run.instance.head.error.message) == ("Down", "x" * 4000)
    assert effect.ticket.attempt > 40 and run.now > 1000 + 26 * 86_400


def test_progress_that_is_delivered_again_is_recorded_once():
    run = calling()
    (effect,) = run.start().effects
    first, second = (Progress(effect.ticket, '"token"', serial=n) for n in (1, 2))
    assert written(run.take(first)) == ["Progressed"]
    assert written(run.take(first, second)) == ["Progressed"]
    run.crash()
    (effect,) = run.take().effects
    assert written(run.take(Progress(effect.ticket, '"token"', serial=1))) == ["Progressed"]


def test_a_sample_outlives_the_cap_on_chunks_and_a_crash():
    run = calling()
    run.host.limits = Limits(journal_bytes=2000)
    (effect,) = run.start().effects
    assert effect.last_progress == "null"
    chunks = [Progress(effect.ticket, str(n)) for n in range(500)]
    assert len(run.take(*chunks).records) < 30
    sample = Progress(effect.ticket, "499", is_sample=True)
    assert written(run.take(sample, sample)) == ["Progressed"]
    run.crash()
    (effect,) = run.take().effects
    assert effect.last_progress == "499"
    run.finish(effect)
    assert run.status == "completed"
