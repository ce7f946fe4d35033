"""A run's side of the steps that other workers attempt. `checkpoint/remote_step.py` has the other.

A step is routed if this worker lacks its handler, has a version of it that does not fit, or has no
room while others may. From then on all its attempts go the same way, wherever they end up running.
"""

from collections.abc import Iterable

import msgspec

from ripresa.core import placement
from ripresa.core.machine.starts import FirstPhase
from ripresa.core.run import misfits
from ripresa.core.run.context import TurnContext
from ripresa.core.run.kind import Code
from ripresa.core.run.state import RunState
from ripresa.core.run.step import PendingStep
from ripresa.core.turn import CallOptions, Effect
from ripresa.protocol.instances import kind_of
from ripresa.protocol.journal import Routed
from ripresa.protocol.messages import Address, Assign, Draw, Visit
from ripresa.protocol.sizes import TURN_CHARS

# A worker keeps a run that waits for remote steps this long after its latest record, and then parks
# it. A longer journal takes longer to replay, so each step adds to the time.
_HOLD_SECONDS = 1.0
_HOLD_SECONDS_PER_STEP = 0.01
# While a step is queued, the run checks ever less often that some worker still offers it.
_FIRST_CHECK_SECONDS = 0.5
_LONGEST_CHECK_SECONDS = 300.0
# Each routed step counts as this much beside its arguments, which bounds their number in a turn.
_CHARS_PER_STEP = TURN_CHARS // 1000


async def refuse_unknown(
    context: TurnContext, code: Code, name: str, steps: Iterable[PendingStep]
) -> None:
    """Refuse the calls of a name that this worker lacks, unless another may have it.

    A name in the manifest was there when the run started. A computed or guessed one may be a
    mistake, so it is waited for only if the run's app had it, or if a live worker offers it.
    """
    state = context.state
    is_declared = code.manifest is not None and code.manifest.is_sure_of("capabilities", name)
    if "#" in name or is_declared or misfits.had(context, "capabilities", name):
        return
    if await placement.peers_offering(context.turn.host, name):
        return
    for step in steps:
        is_own_of_machine = code.manifest is None and step.asker is None
        if step.request.step in state.pending and not (step.is_remote or is_own_of_machine):
            if step.charges and state.tree not in step.met:
                draw = Draw(step.charges, context.budget, reply_to=Address(state.key, ""))
                context.turn.ask(state.tree, draw)
            context.refuse(step, "UnknownCapability", f"there is no capability {name!r}")


def options_for(state: RunState, step: PendingStep, own: CallOptions | None) -> CallOptions:
    """The options that a routed step goes by: what other workers have told, or else `own`."""
    terms = step.terms or state.terms.get(step.handler)
    if terms is None:
        return own or CallOptions()
    machine = FirstPhase(terms.first_phase) if terms.first_phase else None
    return CallOptions(at_most_once=terms.at_most_once, quota=terms.quota, machine=machine)


def send(
    context: TurnContext, code: Code, step: PendingStep, effect: Effect, options: CallOptions
) -> None:
    """Queue the step's next attempt for whichever worker offers its handler and has room."""
    state = context.state
    has_rate = options.quota is not None and options.quota.has_rate
    permits = [held for held in step.holds if kind_of(held.prerequisite) == "queue" and has_rate]
    effect.run_id = state.run_id
    assign = Assign(
        state.key,
        msgspec.msgpack.encode(effect),
        options.terms,
        # The arguments of a step for a machine came from a model, which can be told of a mistake.
        state.interfaces if step.asker is None else None,
        misfits.needs_of(state, step),
        code.manifest if state.interfaces else None,
        tuple(Address(held.prerequisite, held.holder) for held in permits),
        state.restores,
    )
    context.record(Routed(step.request.step, options.at_most_once))
    context.turn.ask(state.remote_key(step), assign)
    context.routed_chars += len(assign.effect) + _CHARS_PER_STEP


def is_full(context: TurnContext) -> bool:
    """Whether the turn has routed as much as one commit should carry. The next turn goes on."""
    return context.routed_chars >= TURN_CHARS


async def room_elsewhere(context: TurnContext, handler: str) -> int:
    """How many more steps the run may route because this worker has no room for them.

    It routes no more than the other workers can run at once. The rest wait here, where a step costs
    least, for room on either side.
    """
    state, host = context.state, context.turn.host
    if state.transient or host.stopping:
        return 0
    peers = await host.peers()
    # A run with a single step is better moved whole, unless a worker is idle and can take it now.
    if not (state.running or state.routed or len(state.ready[handler]) > 1):
        peers = [peer for peer in peers if 2 * peer.steps < peer.handlers.get(handler, 0)]
    room = sum(peer.handlers.get(handler, 0) for peer in peers)
    return room and room - sum(step.handler == handler for step in state.routed.values())


async def check_queued(context: TurnContext) -> None:
    """Have each queued step whose workers have all gone say so, and give back its permits."""
    state, turn = context.state, context.turn
    is_offered: dict[str, bool] = {}
    for step in filter(_is_queued, state.routed.values()):
        name = step.handler
        if turn.host.options(name) is not None:
            continue
        if name not in is_offered:
            is_offered[name] = bool(await placement.peers_offering(turn.host, name))
        if not is_offered[name]:
            turn.ask(state.remote_key(step), Visit())


def is_under_way(state: RunState) -> bool:
    """Whether some remote step is running, or is queued for a worker that offers it."""
    return any(not step.obstacle for step in state.routed.values())


def hold_until(state: RunState) -> float:
    return state.at + _HOLD_SECONDS + state.requested * _HOLD_SECONDS_PER_STEP


def next_check(state: RunState, now: float) -> float | None:
    """When `check_queued` is next due."""
    if not any(map(_is_queued, state.routed.values())):
        return None
    return now + min(max(now - state.at, _FIRST_CHECK_SECONDS), _LONGEST_CHECK_SECONDS)


def _is_queued(step: PendingStep) -> bool:
    return not (step.is_running or step.obstacle)
