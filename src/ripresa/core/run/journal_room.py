"""How long steps share the journal, so that neither their progress nor their retries fill it.

Once the journal is half full, chunks of progress are dropped and the errors of retried attempts are
shortened. Retries with no limit on their number are then also spaced out, so that those that are
left until the deadline fit in the third quarter. The last quarter is for the rest of the program.
"""

from msgspec.structs import replace

from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Failure
from ripresa.protocol.operations import Retry

# With unlimited attempts, the errors of this many are kept whole while there is room.
_WHOLE_ERRORS = 20
_SHORT_ERROR_CHARS = 100
# About what one more attempt adds to the journal: its records, and a shortened error.
_RETRY_BYTES = 300
# A step may make this many more attempts, however little room there is.
_FEWEST_RETRIES = 8


def takes_chunk(context: TurnContext, size: int) -> bool:
    return 2 * (context.state.journal_bytes + size) <= context.turn.host.limits.journal_bytes


def error_to_keep(context: TurnContext, step: PendingStep, retry: Retry, error: Failure) -> Failure:
    """What to record of an error that is retried. The step's final error is always kept whole."""
    is_one_of_many = retry.most_attempts is None and step.attempt > _WHOLE_ERRORS
    if takes_chunk(context, len(error.message) + len(error.data)) and not is_one_of_many:
        return context.within_allowance(error)
    return replace(error.without_details(), message=error.message[:_SHORT_ERROR_CHARS], data="null")


def shortest_pause(context: TurnContext, step: PendingStep, retry: Retry) -> float:
    if retry.most_attempts is not None or step.deadline is None or takes_chunk(context, 0):
        return 0.0
    room = context.turn.host.limits.journal_bytes * 3 // 4 - context.state.journal_bytes
    retries = room // (_RETRY_BYTES * len(context.state.pending))
    if retries < _FEWEST_RETRIES:
        return seconds(retry.deadline or 0) / _FEWEST_RETRIES
    return (step.deadline - context.turn.now) / retries
