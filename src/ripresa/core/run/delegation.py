"""Steps that a run takes for a machine that it has called, such as an agent's tool calls.

The step is then under the calling run's policy, budget and approvals, and shows in its journal.

    the machine's run                      the calling run
    `send`: a `delegate` step  ─TakeStep─▶ `receive`: an ordinary step, marked `Delegated`
                                           ... which waits, is attempted and is retried as usual
    the step is settled        ◀──Reply─── `TurnContext.settle` answers the machine, not the program

Any number can be under way at once. The caller abandons them when its call of the machine ends.

A role or a workflow that is a tool is such a step too, `agent` or `spawn`. So the task of a nested
role is called by the same run, which takes that task's steps in turn.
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
from ripresa.protocol.operations import Agent, Delegate, Operation, Spawn

# The app decides what its machines may use, so the program's manifest does not apply.
_ANYTHING = Manifest(
    operations=("call", "wait_approval", "knowledge", "agent", "spawn"),
    capabilities=(COMPUTED,),
    knowledge=(COMPUTED,),
    roles=(COMPUTED,),
    workflows=(COMPUTED,),
)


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
    # A child could wait for the lock that its parent holds, so the rule for sections covers it.
    lock = (machine_step.machine_call or call).lock if message.op == Spawn.op else ""
    starting.begin(
        context,
        Request(key, message.op, message.input, call.place, lock=lock),
        partial(_check, machine_step),
        context.policies,
        Delegated(state.requested, call.step, message.reply_to),
    )


def _check(
    machine_step: PendingStep, context: TurnContext, request: Request, operation: Operation
) -> float | None:
    due = checks.check(_ANYTHING, context, request, operation)
    if isinstance(operation, Agent | Spawn):
        checks.check_depth(context, context.state.depth + machine_step.nesting + 1)
    return due
