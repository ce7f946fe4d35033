"""Waiting for leave before going on: from a budget, a queue, an entity's lock or a person."""

from hashlib import blake2b

from ripresa.core.machine import Admission
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.pending import Step
from ripresa.core.run.state import APPROVAL, RunState
from ripresa.protocol import values
from ripresa.protocol.instances import key_of, kind_of
from ripresa.protocol.journal import (
    Admitted,
    Cleared,
    Gated,
    JoinedTree,
    Queued,
    Unwatched,
    Watched,
)
from ripresa.protocol.messages import Acquire, Address, Draw, Join, Quota, Release, Reply


def waits_for_tree(ledger: Ledger, step: Step, child: str = "") -> bool:
    """Draw the step's charges, and a place for the child whose birth is given."""
    state = ledger.state
    if not (step.charges or child) or state.tree in step.passed:
        return False
    if not state.tree:
        ledger.record(JoinedTree())
        ledger.turn.ask(state.tree, Join(state.birth, dict(state.spent)))
    ledger.record(Gated(step.request.step, state.tree, child))
    ledger.turn.ask(
        state.tree, Draw(step.charges, ledger.budget, child, reply_to=state.address(step))
    )
    return True


def waits_for_approval(ledger: Ledger, step: Step) -> bool:
    if APPROVAL in step.passed:
        return False
    if ledger.state.transient:
        message = f"policy wants an approval for {step.request.target}; run it as durable"
        ledger.refuse(step, "Denied", message)
    else:
        ledger.record(Gated(step.request.step, APPROVAL))
    return True


def waits_to_acquire(ledger: Ledger, step: Step, key: str, holder: str, quota: Quota) -> bool:
    if key in step.passed:
        return False
    ledger.record(Gated(step.request.step, key, holder))
    ledger.turn.ask(key, Acquire(holder, quota, reply_to=ledger.state.address(step)))
    return True


def clear(ledger: Ledger, step: Step) -> None:
    ledger.record(Cleared(step.request.step))
    ledger.state.enqueue(step)


async def waits_for_admission(ledger: Ledger) -> bool:
    """Whether the run has to wait for a place under its workflow's limits."""
    state, turn = ledger.state, ledger.turn
    if state.queued:
        if any(isinstance(record, Watched | Unwatched) for record in turn.records):
            turn.ask(state.queues[-1], Acquire(state.birth, lenders=callers(state)))
        return True
    admission = turn.host.admission(state.started.workflow)
    queues = {} if admission is None else _queues(state, admission)
    missing = [key for key in queues if key not in state.queues]
    if not missing:
        return False
    if (state.generation or state.requested) and not state.retried:
        # The limit is newer than the run, which may hold what those ahead of it are waiting for.
        # So it takes its place without waiting, and needs no answer.
        for key in missing:
            ledger.record(Queued(key))
            ledger.record(Admitted())
            turn.ask(key, Acquire(state.birth, reply_to=Address(state.key, "")))
        return False
    # Places are taken in one order. Any that an earlier app had it take are given back first.
    afresh = state.queues != list(queues)[: len(state.queues)]
    for key in state.queues if afresh else ():
        turn.ask(key, Release(state.birth))
    key = next(iter(queues)) if afresh else missing[0]
    ledger.record(Queued(key, afresh))
    acquire = Acquire(
        state.birth,
        Quota(queues[key]),
        callers(state),
        await _capabilities(ledger),
        reply_to=Address(state.key, state.birth),
    )
    turn.ask(key, acquire)
    return True


def _queues(state: RunState, admission: Admission) -> dict[str, int]:
    """The narrower queue comes first, so that a busy key does not use up the workflow's permits."""
    workflow, queues = key_of("queue", f"workflow/{state.started.workflow}"), {}
    if admission.key is not None and state.generation == 0:
        params = values.decode(state.started.params)
        value = params.get(admission.key) if isinstance(params, dict) else None
        text = values.canonical(values.encode(value)).decode()
        short = text if len(text) <= 100 else blake2b(text.encode(), digest_size=16).hexdigest()
        queues[f"{workflow}/{admission.key}={short}"] = admission.per_key
    if admission.concurrency is not None:
        queues[workflow] = admission.concurrency
    return queues


def callers(state: RunState) -> tuple[str, ...]:
    """The keys of the runs that cannot go on until this one ends, as far as it knows."""
    lineage = state.started.lineage
    joiners = (each.key for each in state.watchers if kind_of(each.key) == "run")
    return tuple(dict.fromkeys((*(lineage.callers if lineage else ()), *joiners)))


async def _capabilities(ledger: Ledger) -> tuple[str, ...]:
    """Those of this app that the run names. A worker that lacks one has some other app."""
    state, host = ledger.state, ledger.turn.host
    if state.started.first_phase:
        return (state.started.workflow,)
    return tuple(filter(host.terms, (await host.artifact(state.source)).manifest.capabilities))


def hear(ledger: Ledger, reply: Reply) -> Step | None:
    """Take in a reply from a gate. If it is a step's result instead, give that step."""
    state = ledger.state
    step = state.addressee(reply.token)
    from_gate = not reply.token or (step is not None and step.gate is not None)
    if state.ended is not None:
        return None
    if from_gate and reply.error is not None and reply.error.type == "BudgetExceeded":
        ledger.fail(reply.error.type, reply.error.message, step.request.place if step else "")
    elif state.queued and reply.token == state.birth:
        ledger.record(Admitted())
    elif step is None or not from_gate:
        return step
    elif reply.error is not None:
        ledger.settle(step, error=reply.error)
    else:
        clear(ledger, step)
    return None
