"""Steps that this driver's app does not fit, though the app that the run was started with did.

A deploy causes that, so the program must never hear of it. The step is set aside, the run says
what it needs, and it is offered to the drivers again until one of them fits.
"""

from ripresa.core.run import requests
from ripresa.core.run.context import TurnContext
from ripresa.core.run.phases import Phases
from ripresa.core.run.state import RunState
from ripresa.core.run.step import PendingStep
from ripresa.core.turn import oversize
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, builtin_handler
from ripresa.protocol.interfaces import offer_name
from ripresa.protocol.journal import Served
from ripresa.protocol.operations import OPERATIONS, CallCapability, CallEntity, Operation, Section


def had(context: TurnContext, section: Section, name: str, operation: str = "") -> bool:
    """Whether the app that the run was started with may have offered this."""
    comparison = context.comparison
    return comparison is not None and comparison.had(offer_name(section, name, operation))


async def new_interface(context: TurnContext, manifest: Manifest) -> str:
    """This driver's interface, if the run lacks it.

    A run that has none stays so, since the app that it was started with remains unknown.
    """
    state = context.state
    if not state.interfaces or state.started.first_phase:
        return ""
    own = await context.turn.host.deploys.keep(manifest)
    return "" if own in state.interfaces else own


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


def waits_for_app(context: TurnContext, step: PendingStep, phases: Phases | None) -> bool:
    """For a call, a phase or a hosted operation that is about to start."""
    state, comparison = context.state, context.comparison
    assert comparison is not None
    if step.asker is not None:  # a model chose the arguments, and can choose again
        return False
    if step.request.op == "call" and phases is None:
        args = bytes(requests.operation_of(step, CallCapability).args)
        misfit = comparison.misfit(offer_name("capabilities", step.request.target), args)
    else:
        misfit = next(filter(None, map(comparison.misfit, needs_of(state, step))), None)
        if phases is not None and step.withdrawn:  # the phase may have found that it does not fit
            phases.fits = False
        if misfit is None and phases is not None and phases.in_phase and not phases.fits:
            misfit = _state_misfit(context, step, phases)
            phases.fits = misfit is None
    return misfit is not None and _set_aside(context, step, misfit)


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
    return misfit is not None and _set_aside(context, step, misfit)


def _state_misfit(context: TurnContext, step: PendingStep, phases: Phases) -> str | None:
    """Params may have been wrong from the start. Any later state was written by a phase."""
    assert context.comparison is not None
    call, machine = phases.call, context.state.started.workflow
    host = context.turn.host
    # A built-in machine's state also takes in answers, so it may be too large under any limit.
    if not machine.startswith(builtin_handler("")) and (misfit := oversize(len(call.state), host)):
        return misfit
    if call.from_params:
        return context.comparison.misfit(offer_name("capabilities", machine), bytes(call.state))
    return host.deploys.state_misfit(step.handler, bytes(call.state))


def _set_aside(context: TurnContext, step: PendingStep, misfit: str) -> bool:
    context.return_unused_permit(step)  # or it would hold up the calls that do fit
    context.state.misfits[step.request.step] = misfit
    return True
