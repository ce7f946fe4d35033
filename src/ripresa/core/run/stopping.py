"""Waiting for work that was called off: which steps are held back, and what ends the wait."""

from ripresa.core.run import requests, stragglers
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Noted
from ripresa.protocol.operations import SendSignal


def holds_back(context: TurnContext, step: PendingStep) -> bool:
    """Whether the step cleans up after work that has yet to stop. If so, it is set aside."""
    state, request = context.state, step.request
    if not state.stragglers.work or _may_help_it_stop(context, step):
        return False
    groups = [stragglers.of_step(key) for key in request.after]
    if state.is_cleanup(request):
        groups.append(stragglers.BEFORE_CLEANUP)
    if not any(map(state.stragglers.any_in, groups)):
        return False
    state.stragglers.held_back.append(step)
    return True


def _may_help_it_stop(context: TurnContext, step: PendingStep) -> bool:
    if step.request.op != "signal":
        return step.request.op == "cancel"
    addressee = requests.operation_of(step, SendSignal).run_id
    return context.state.stragglers.any_in(key_of("run", addressee))


def review(context: TurnContext) -> None:
    """Take note of what has stopped or has used up its time, and end a run that waited for that.

    An attempt that does not execute here has ended, or else its worker has.
    """
    state, turn = context.state, context.turn
    for work in list(state.stragglers.work.values()):
        if not (work.child or turn.host.is_running(work.token)) or context.is_interrupted:
            context.stop_waiting_for(work)
        elif turn.now >= work.deadline:
            if state.ended is None:
                warning = f"WARNING: {work.target} did not stop within the limit cleanup_seconds"
                context.record(Noted("log", warning))
            context.stop_waiting_for(work)
    if state.ending is not None and not state.stragglers.work:
        context.end("cancelled", error=state.ending.error)
