"""Retrying a failed or halted run, and upgrading a run to new source.

A repair is first tried as a replay, which has no effects, and is refused if the code would not
match the journal. Otherwise it is one more record, and `voided.py` says how that is read.
"""

from collections.abc import Sequence
from contextlib import suppress

from ripresa.core.run import generations, replay, restores
from ripresa.core.run.context import TurnContext
from ripresa.core.run.kind import RunKind
from ripresa.core.run.replay import Guest
from ripresa.core.run.state import RunState
from ripresa.core.run.step import APPROVAL, PendingStep
from ripresa.core.run.voided import generations_in, without_void
from ripresa.core.turn import Host, Turn
from ripresa.protocol import journal
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.hostapi import Command, Raise
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry, Record, Requested, Rewound
from ripresa.protocol.messages import Recall, Upgrade


async def record_of_retry(context: TurnContext, kind: RunKind) -> Record:
    """The record that retries a halted or failed run. Raises `Refused` if it cannot be retried."""
    state, turn, id = context.state, context.turn, context.state.run_id
    if state.halted is not None:
        return restores.resumption(context, state.halted)
    if state.ended is None or state.ended.status != "failed":
        status = state.ended.status if state.ended else "not finished"
        raise Refused(f"run {id} is {status}; only a failed or halted run can be retried")
    if state.transient:
        raise Refused(f"run {id} is transient; to retry it, start a new run")
    code = await kind.open(state, turn.host, state.source)
    return await plan_retry(state, await journal_so_far(turn), code.feed)


async def record_of_upgrade(
    context: TurnContext, kind: RunKind, upgrade: Upgrade
) -> journal.Upgraded | Failure | None:
    """The record that moves a run to new source, or why its trial failed.

    This gives None if the run is on that source already, and raises `Refused` before any trial.
    """
    state, turn, id = context.state, context.turn, context.state.run_id
    if state.ended is not None and state.ended.status != "failed":
        raise Refused(f"run {id} has finished ({state.ended.status})")
    if kind.tier(state) != "replay":
        raise Refused(f"run {id} is not recovered by replay, so it has nothing to upgrade")
    if upgrade.source == state.source:
        return None
    if any(policy not in state.started.policies for policy in upgrade.policies):
        raise Refused(f"that version was published under a policy that run {id} is not")
    await generations.check_source(turn, upgrade.source, context.policies)
    code = await kind.open(state, turn.host, upgrade.source)
    outcome = await plan_upgrade(state, await journal_so_far(turn), code.feed)
    if isinstance(outcome, Failure):
        return outcome
    for number in outcome:
        if state.pending[number].is_remote:
            turn.ask(state.remote_key(state.pending[number]), Recall())
    # The earlier interfaces stay, since the steps that are kept were written for them.
    interfaces = tuple(sorted({*state.interfaces, upgrade.interface} - {""}))
    return journal.Upgraded(upgrade.source, interfaces, outcome)


async def journal_so_far(turn: Turn) -> list[Entry]:
    """The committed journal, with the records of this turn."""
    return with_records([*await turn.host.journal(), *turn.copied], turn.now, *turn.records)


async def trial(run_id: str, log: Sequence[Entry], guest: Guest) -> list[Command] | Failure:
    """The commands that the code gives beyond a journal, or why it does not match the journal."""
    loaded = replay.load(run_id, log)
    assert loaded is not None
    return await loaded[1].run(guest)


def with_records(log: Sequence[Entry], at: float, *records: Record) -> list[Entry]:
    return [*log, Entry(JOURNAL_FORMAT, at, list(records))]


async def plan_upgrade(
    state: RunState, log: Sequence[Entry], guest: Guest
) -> tuple[int, ...] | Failure:
    """The steps to forget so that new source matches the journal, or why it cannot match.

    New source need not repeat a failure, so it may match the journal that a retry would leave. Nor
    need it repeat a call that has yet to start, which may be waiting for an app that is gone.
    """
    if state.ended is not None and state.ended.status == "failed":
        with suppress(Refused):
            for rewound in rewinds(state, log):
                outcome = await trial(state.run_id, with_records(log, state.at, rewound), guest)
                if isinstance(outcome, list):
                    return ()
    outcome = await trial(state.run_id, log, guest)
    if isinstance(outcome, list):
        return ()
    idle = tuple(number for number, step in state.pending.items() if _is_idle(state, step))
    if idle:
        without = with_records(log, state.at, journal.Upgraded(state.source, steps=idle))
        if isinstance(await trial(state.run_id, without, guest), list):
            return idle
    return outcome


def _is_idle(state: RunState, step: PendingStep) -> bool:
    """Whether nothing is under way or approved for the step, and each attempt at it failed."""
    is_engaged = (
        step.prerequisite or step.holds or step.launch or step.asker or APPROVAL in step.met
    )
    has_unknown_outcome = step.crashes or step.survivals or step.withdrawn or step.is_running
    # A routed step may start at any moment, unless it is stranded.
    is_engaged = is_engaged or (step.is_routed and not step.obstacle)
    is_call = bool(step.handler) or step.request.op in ("call_entity", "signal_entity")
    return is_call and not (is_engaged or has_unknown_outcome)


def require_unchanged(state: RunState, updated_at: float | None) -> None:
    """Refuse a retry that was meant for an earlier failure, as a repeated request may be."""
    if updated_at not in (None, state.at):
        raise Refused(
            f"run {state.run_id} has changed since it was seen, perhaps by an earlier retry;"
            " look at it again before you retry it"
        )


async def require_no_caller(state: RunState, kind: RunKind, host: Host) -> None:
    """Refuse to retry, by itself, a machine or an attached child that has failed.

    Its caller was given the failure and may have acted on it. A success now would reach nobody.
    """
    started = state.started
    if started.lineage is None or state.ended is None or state.ended.status != "failed":
        return
    if await kind.is_attached(state, host):
        caller = started.lineage.parent
        raise Refused(
            f"run {state.run_id} cannot be retried by itself: its caller has been given the"
            f" failure; retry run {caller}, which retries this one unless it has acted on the error"
        )


async def plan_retry(state: RunState, log: Sequence[Entry], guest: Guest) -> Rewound:
    """Raises `Refused` if the failed run cannot go on from where it failed."""
    outcome: list[Command] | Failure = []
    for rewound in rewinds(state, log):
        outcome = await trial(state.run_id, with_records(log, state.at, rewound), guest)
        if isinstance(outcome, list) and not (outcome and isinstance(outcome[-1], Raise)):
            return rewound
    assert state.ended is not None and state.ended.error is not None
    if isinstance(outcome, list) and state.ended.error.type == "OutcomeUnknown":
        why = f"{state.ended.error.message}; upgrade its program to handle OutcomeUnknown first"
    elif isinstance(outcome, list):
        why = "it would fail in the same way, with no step to try again; upgrade its program first"
    elif outcome.type == "ReplayMismatch":
        why = f"its program has acted on the error, as a saga does\n{outcome.message}"
    else:
        why = str(outcome)
    raise Refused(f"run {state.run_id} cannot be retried: {why}")


def rewinds(state: RunState, log: Sequence[Entry]) -> list[Rewound]:
    """The ways to undo a failure, best first.

    The first also forgets the steps that failed after the culprit, so that one retry covers all the
    branches that an outage hit. The second forgets only the culprit. Both forget the steps that
    were still open. This raises `Refused` if that could repeat an effect or rely on a lost lock.
    """
    assert state.ended is not None and state.ended.error is not None
    culprit = state.ended.error.step
    requests: dict[int, Requested] = {}
    # This includes the steps that were abandoned because of the failure.
    open_steps: set[int] = set()
    unrepeatable: set[int] = set()
    may_have_begun: set[int] = set()  # At-most-once steps that another worker could have started.
    failed: list[int] = []
    locks: set[str] = set()
    for _, record in without_void(generations_in(log)[-1]):
        match record:
            case Requested():
                requests[record.step] = record
                open_steps.add(record.step)
            case journal.Launched() if requests[record.step].op == "join":
                pass
            case journal.Launched() | journal.Attempted(at_most_once=True):
                unrepeatable.add(record.step)
            case journal.Routed(at_most_once=True):
                may_have_begun.add(record.step)
            case journal.Stranded() | journal.Released():
                may_have_begun.discard(record.step)
            case journal.Settled():
                request = requests[record.step]
                open_steps.discard(record.step)
                if record.error is None:
                    locks.update([request.key] if request.op == "lock" else [])
                elif record.error.kind != "OutcomeUnknown" and (failed or request.key == culprit):
                    failed.append(record.step)
            case journal.Abandoned() if not failed:
                open_steps.discard(record.step)
            case journal.Unlocked() if not (failed and requests[failed[0]].lock == record.key):
                locks.discard(record.key)
    refusal = f"run {state.run_id} cannot be retried"
    for key in locks:
        raise Refused(f"{refusal}: it failed inside the lock {key}, and has lost it")
    for number in open_steps & (unrepeatable | may_have_begun):
        key = requests[number].key
        raise Refused(f"{refusal}: the step {key} was under way when it failed, and cannot repeat")
    choices = [failed, failed[:1]] if len(failed) > 1 else [failed]
    return [Rewound(tuple(sorted({*steps, *open_steps}))) for steps in choices]
