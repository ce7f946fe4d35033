"""The rules for attempts at an effect, which runs and entities share."""

from hashlib import blake2b

from ripresa.core.trials import CRASHES_BEFORE_HALT
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Failure
from ripresa.protocol.messages import Finished, Ticket
from ripresa.protocol.operations import Retry

_DEFAULT_MAX_BACKOFF_SECONDS = 300.0
# The name of the error class by which a handler says that its attempt may have had its effect.
IN_DOUBT = "OutcomeInDoubt"


def derive(seed: str, part: object) -> str:
    """Make an id from a secret seed. It is the same every time, and does not reveal the seed."""
    return blake2b(f"{seed} {part}".encode(), digest_size=16).hexdigest()


def pause_before_retry(retry: Retry | None, finished: Finished) -> float | None:
    """Seconds until the next attempt, or None if this failure is the result.

    This leaves the policy's deadline to the caller, which knows when the first attempt began.
    """
    attempt, types, asked = finished.ticket.attempt, finished.error_types, finished.retry_after
    # An attempt that asks for a pause has asked to be retried, so it needs no policy and no `on`.
    if retry is None and asked is not None:
        retry = Retry()
    if retry is None or not types or any(name in retry.never for name in types):
        return None
    if retry.most_attempts is not None and attempt >= retry.most_attempts:
        return None
    jitter = retry.jitter and retry.jitter * _draw(finished.ticket)
    if asked is not None:
        return asked * (1 + jitter)  # To come back sooner than it asked would be in vain.
    if retry.on is not None and not any(name in retry.on for name in types):
        return None
    first = seconds(retry.backoff)
    if retry.max_backoff is None:
        longest = max(first, _DEFAULT_MAX_BACKOFF_SECONDS)
    else:
        longest = seconds(retry.max_backoff)
    return min(first * 2.0 ** min(attempt - 1, 64), longest) * (1 - jitter)


def deadline_of(retry: Retry | None, first_began_at: float) -> float | None:
    if retry is None or retry.deadline is None:
        return None
    return first_began_at + seconds(retry.deadline)


def _draw(ticket: Ticket) -> float:
    """A number in [0, 1) that differs from step to step, and is the same in every worker."""
    return int(derive(ticket.idempotency_key, f"jitter {ticket.attempt}")[:12], 16) / 16**12


def past_deadline(name: str, last_error: Failure | None) -> Failure:
    message = f"{name} did not succeed before the deadline of its retry policy"
    if last_error is None:
        return Failure("TimeoutError", "TimeoutError", message)
    message += f"; its last error was {last_error!s:.300}"
    return Failure("TimeoutError", "TimeoutError", message, traceback=last_error.traceback)


def outcome_unknown(name: str, why: str) -> Failure:
    """The error for an at-most-once call whose attempt ended without a result."""
    message = f"{name} {why}, so it may or may not have happened, and it runs at most once"
    return Failure("OutcomeUnknown", "OutcomeUnknown", message)


def keeps_crashing(name: str, place: str = "") -> Failure:
    message = f"the process died {CRASHES_BEFORE_HALT} times while it ran {name}"
    return Failure("Error", "CrashLoop", message, place=place)
