"""Steps that this driver's app does not fit, though the app that the run was started with did.

A deploy causes that, so the program must never hear of it. The step is set aside, the run says
what it needs, and it is offered to the drivers again until one of them fits.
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
    """This driver is about to serve a step, whose result may become another step's arguments."""
    if context.interface and context.interface not in context.state.interfaces:
        context.record(Served(context.interface))


def needs_of(state: RunState, step: PendingStep) -> tuple[str, ...]:
    """The roles, repos and knowledge sources that a driver must have to carry the step out."""
    if not OPERATIONS[step.request.op].hosted:
        return state.started.needs
    targets = requests.targets_of(requests.operation_of(step, Operation))
    return tuple(offer_name(section, name) for section, name in targets)


def unmet_need(context: TurnContext, step: PendingStep) -> str | None:
    """Why this worker lacks one of the step's `needs_of`, if it does."""
    assert context.comparison is not None
    return next(filter(None, map(context.comparison.misfit, needs_of(context.state, step))), None)


def waits_before_entity(context: TurnContext, step: PendingStep, call: CallEntity) -> bool:
    """An entity judges what it is sent, but it cannot judge for a run that has no interface.

    There a program's own mistake would hold up everyone who uses the key, so the run waits instead.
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
        set_aside(context, step, misfit)
    return misfit is not None


def set_aside(context: TurnContext, step: PendingStep, misfit: str) -> None:
    context.return_unused_permit(step)  # Otherwise it would hold up the calls that can run.
    context.state.misfits[step.request.step] = misfit
