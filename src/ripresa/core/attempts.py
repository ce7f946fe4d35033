"""The rules for attempts at an effect, which runs and entities share."""

from hashlib import blake2b

from ripresa.core.trials import CRASHES_BEFORE_HALT
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Failure
from ripresa.protocol.messages import Finished
from ripresa.protocol.operations import Retry

_DEFAULT_MAX_BACKOFF_SECONDS = 300.0


def derive(seed: str, part: object) -> str:
    """Make an id from a secret seed. It is the same every time, and does not reveal the seed."""
    return blake2b(f"{seed} {part}".encode(), digest_size=16).hexdigest()


def pause_before_retry(retry: Retry | None, finished: Finished) -> float | None:
    """Seconds until the next attempt, or None if this failure is the result."""
    attempt, types = finished.ticket.attempt, finished.error_types
    if retry is None or attempt >= retry.attempts or not types:
        return None
    if any(name in retry.never for name in types):
        return None
    if retry.on is not None and not any(name in retry.on for name in types):
        return None
    first = seconds(retry.backoff)
    if retry.max_backoff is None:
        longest = max(first, _DEFAULT_MAX_BACKOFF_SECONDS)
    else:
        longest = seconds(retry.max_backoff)
    return min(first * 2.0 ** min(attempt - 1, 64), longest)


def outcome_unknown(name: str, why: str) -> Failure:
    """The error for an at-most-once call whose attempt ended without a result."""
    message = f"{name} {why}, so it may or may not have happened, and it runs at most once"
    return Failure("OutcomeUnknown", "OutcomeUnknown", message)


def keeps_crashing(name: str, place: str = "") -> Failure:
    message = f"the process died {CRASHES_BEFORE_HALT} times while it ran {name}"
    return Failure("Error", "CrashLoop", message, place=place)
