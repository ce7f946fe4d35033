"""Waiting for stragglers: which steps are held back for them, and when the wait is over."""

from ripresa.core.run import requests, stragglers
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Noted
from ripresa.protocol.operations import SendSignal


def holds_back(context: TurnContext, step: PendingStep) -> bool:
    """Set the step aside if it cleans up after work that has yet to stop, and say if so."""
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
    """A straggler may be waiting for this very cancellation or signal, so it must go out."""
    if step.request.op != "signal":
        return step.request.op == "cancel"
    addressee = requests.operation_of(step, SendSignal).run_id
    return context.state.stragglers.any_in(key_of("run", addressee))


def review(context: TurnContext) -> None:
    """Stop waiting for the stragglers that have stopped or have used up their time.

    An attempt that is not executing in this worker has stopped, by itself or with its process. A
    child says that it has stopped by its reply. A cancelled run ends here, after its last
    straggler.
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
