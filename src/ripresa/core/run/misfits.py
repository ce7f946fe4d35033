"""Steps whose arguments do not fit this worker's app, although they fit another version of it.

That happens during a deploy. It is no fault of the program's, so the program must not see an error.
A call is routed to a worker that fits, as `routing.py` says, and an entity finds one for itself.
"""

from ripresa.core.run import requests
from ripresa.core.run.context import TurnContext
from ripresa.core.run.state import RunState
from ripresa.core.run.step import PendingStep
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY
from ripresa.protocol.interfaces import offer_name
from ripresa.protocol.journal import Served
from ripresa.protocol.operations import OPERATIONS, CallEntity, Operation, Section


def had(context: TurnContext, section: Section, name: str, operation: str = "") -> bool:
    """Whether the app that the run was started with may have offered this."""
    comparison = context.comparison
    return comparison is not None and comparison.had(offer_name(section, name, operation))


def note_interface(context: TurnContext) -> None:
    """Record this worker's interface before it serves a step, if the run does not have it.

    The step's result may become another step's arguments, and may fit only this version.
    """
    if context.interface and context.interface not in context.state.interfaces:
        context.record(Served(context.interface))


def needs_of(state: RunState, step: PendingStep) -> tuple[str, ...]:
    """The roles, repos and knowledge sources that a worker must have to carry the step out."""
    if not OPERATIONS[step.request.op].hosted:
        return state.started.needs
    targets = requests.targets_of(requests.operation_of(step, Operation))
    return tuple(offer_name(section, name) for section, name in targets)


def unmet_need(context: TurnContext, step: PendingStep) -> str | None:
    """Why this worker lacks one of the step's `needs_of`, if it does."""
    assert context.comparison is not None
    return next(filter(None, map(context.comparison.misfit, needs_of(context.state, step))), None)


def waits_before_entity(context: TurnContext, step: PendingStep, call: CallEntity) -> bool:
    """Set an entity's operation aside if it does not fit, for a run with no interface.

    Usually the entity decides, by the sender's interfaces, whether to refuse an operation or to
    wait for another worker. Without them it would have to wait, and one program's mistake would
    hold up everyone who uses that entity. The run is offered to the workers again on a timer.
    """
    if (
        context.state.interfaces
        or context.comparison is None
        or call.name.startswith(BUILT_IN_ENTITY)
    ):
        return False
    name = offer_name("entities", call.name, call.operation)
    misfit = context.comparison.misfit(name, bytes(call.args))
    if misfit is not None:
        context.state.misfits[step.request.step] = misfit
    return misfit is not None
