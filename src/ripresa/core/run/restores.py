"""Keeps a run that was restored from a backup from repeating an at-most-once step.

The store that was backed up may have gone on, and taken any later step of any run. So a store
counts how many times it has been restored, and a run records that count when it starts. A run whose
count is behind the store's is *in doubt*. It goes on until it is about to attempt an at-most-once
step, and halts there. The operator's `retry` brings its count up to date.

A child and a later generation take the count of the run that starts them, since the other store
would have started them too. For the same reason a schedule gives an old count to an overdue tick.
"""

from ripresa.core import attempts
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.errors import Failure
from ripresa.protocol.journal import Resumed

_ERROR_TYPE = "Restored"


def is_in_doubt(context: TurnContext) -> bool:
    return context.state.restores < context.turn.host.restores.times


def withhold(context: TurnContext, step: PendingStep) -> None:
    """Halt the run in place of an attempt at this at-most-once step."""
    state, name = context.state, step.request.target or step.request.op
    if state.cancelling or state.transient:
        # Such a run cannot halt. With this error it can still do the rest of its clean-up.
        why = "comes after the backup that this run was restored from"
        context.settle(step, error=attempts.outcome_unknown(name, why))
        return
    message = (
        f"{name} runs at most once, and the store that was backed up may have gone on and run it"
        f" (idempotency key {state.idempotency_key(step)}). If it did, cancel this run. If not,"
        " retry the run, which allows this step and all its later ones"
    )
    context.halt(Failure("Error", _ERROR_TYPE, message, place=step.request.place))


def resumption(context: TurnContext, halted: Failure) -> Resumed:
    """The retry of a run that halted for another reason says nothing about a restore."""
    return Resumed(context.turn.host.restores.times if halted.type == _ERROR_TYPE else 0)
