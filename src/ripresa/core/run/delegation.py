"""Steps that a run takes for a machine that it has called, such as an agent's tool calls.

The step is then under the calling run's policy, budget and approvals, and shows in its journal.

    the machine's run                      the calling run
    `send`: a `delegate` step  ─TakeStep─▶ `receive`: an ordinary step, marked `Delegated`
                                           ... which waits, is attempted and is retried as usual
    the step is settled        ◀──Reply─── `TurnContext.settle` answers the machine, not the program

Any number can be under way at once, though an agent asks for its tool calls one at a time. The
caller abandons them when its call of the machine ends.
"""

from functools import partial

from ripresa.core.run import checks, requests, starting
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.artifact import COMPUTED, Manifest
from ripresa.protocol.hostapi import Request
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Delegated, Launched
from ripresa.protocol.messages import TakeStep
from ripresa.protocol.operations import Delegate


def send(context: TurnContext, step: PendingStep, delegate: Delegate) -> None:
    state, lineage = context.state, context.state.started.lineage
    if lineage is None:
        context.refuse(step, "Denied", "no run has called this machine")
        return
    caller, text = key_of("run", lineage.parent), requests.text_of(delegate.input)
    context.record(Launched(step.request.step, caller))
    id, address = state.idempotency_key(step), state.address(step)
    context.turn.ask(
        caller, TakeStep(state.incarnation, id, delegate.operation, text, reply_to=address)
    )


def receive(context: TurnContext, message: TakeStep) -> None:
    state = context.state
    machine_step = state.by_child.get(message.incarnation)
    if machine_step is None or message.reply_to is None:
        context.turn.refuse(message.reply_to, f"run {state.run_id} no longer waits for this")
        return
    call = machine_step.request
    key = f"{call.key}/{message.op}:{message.id[:8]}"
    # The app decides what its machines may use, so the program's manifest does not apply.
    anything = Manifest(operations=(message.op,), capabilities=(COMPUTED,), knowledge=(COMPUTED,))
    starting.begin(
        context,
        Request(key, message.op, message.input, call.place),
        partial(checks.check, anything),
        context.policies,
        Delegated(state.requested, call.step, message.reply_to),
    )
