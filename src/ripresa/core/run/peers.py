"""Steps that another instance carries out: children, signals, entities and locks."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ripresa.core.attempts import derive
from ripresa.core.run import gates, misfits, requests
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.pending import Step
from ripresa.core.run.state import RunState, birth_of
from ripresa.protocol import operations as ops
from ripresa.protocol import policy
from ripresa.protocol.instances import entity_key, key_of
from ripresa.protocol.journal import Launched, Replied, Settled
from ripresa.protocol.messages import (
    CancelRun,
    Lineage,
    Operate,
    Quota,
    Release,
    Reply,
    Signal,
    Start,
    TakeStep,
    Watch,
)
from ripresa.protocol.operations import Operation


def launch(ledger: Ledger, step: Step, operation: Operation) -> None:
    child = birth_of(_child_seed(ledger.state, step)) if isinstance(operation, ops.Spawn) else ""
    if not gates.waits_for_tree(ledger, step, child):
        _LAUNCHES[type(operation)](ledger, step, operation)


def hear(ledger: Ledger, step: Step, reply: Reply) -> None:
    state = ledger.state
    if step.request.op == "spawn" and reply.error is not None:
        # A child that was refused cannot give its place in the tree back itself.
        ledger.turn.ask(state.tree, Release(birth_of(_child_seed(state, step))))
    ledger.settle(step, reply.value, reply.error)


def start_machine(ledger: Ledger, step: Step, call: ops.Call, first_phase: str) -> None:
    """A machine is the host's own code, and counts as this one step."""
    lineage = ledger.state.started.lineage
    lineage = Lineage(ledger.state.run_id, "", lineage.depth if lineage else 0)
    _start_child(ledger, step, call.name, requests.text_of(call.args), lineage, first_phase)


def _child_seed(state: RunState, step: Step) -> str:
    # Not from the idempotency key alone, which others may learn: a seed is a secret.
    return derive(state.started.seed, f"child {state.idempotency_key(step)}")


def _start_child(
    ledger: Ledger,
    step: Step,
    workflow: str,
    params: str,
    lineage: Lineage,
    first_phase: str = "",
    id: str | None = None,
    detach: bool = False,
) -> None:
    state, seed = ledger.state, _child_seed(ledger.state, step)
    birth = birth_of(seed)
    key = key_of("run", id or f"{state.run_id.partition('~')[0][:150]}~{birth[:16]}")
    ledger.record(Launched(step.request.step, key, "" if detach else birth))
    address = state.address(step)
    start = Start(
        workflow,
        params,
        seed,
        first_phase=first_phase,
        policies=policy.joined(ledger.policies),
        eager=True,
        lineage=lineage,
        owner=state.started.owner,
        interfaces=state.interfaces if first_phase else (),
        needs=misfits.needs_of(state, step),
        watcher=None if detach else address,
        reply_to=address if detach else None,
    )
    ledger.turn.ask(key, start)


def _hand_to_run(
    ledger: Ledger, step: Step, run_id: str, letter: Watch | CancelRun | Signal
) -> str:
    state, key = ledger.state, key_of("run", run_id)
    ledger.record(Launched(step.request.step, key))
    within = state.family if state.is_untrusted(ledger.turn.host.policies) else ""
    ledger.turn.send(key, replace(letter, reply_to=state.address(step), within=within))
    return key


def _spawn(ledger: Ledger, step: Step, spawn: ops.Spawn) -> None:
    state = ledger.state
    depth = state.started.lineage.depth if state.started.lineage else 0
    callers = () if spawn.detach else (*gates.callers(state), state.key)
    lineage = Lineage(state.run_id, state.tree, depth + 1, callers)
    params = requests.text_of(spawn.params)
    _start_child(ledger, step, spawn.workflow, params, lineage, id=spawn.id, detach=spawn.detach)


def _join(ledger: Ledger, step: Step, join: ops.JoinRun) -> None:
    ledger.turn.needs.append(_hand_to_run(ledger, step, join.id, Watch()))


def _cancel(ledger: Ledger, step: Step, cancel: ops.CancelOther) -> None:
    _hand_to_run(ledger, step, cancel.id, CancelRun(cancel.force))


def _signal(ledger: Ledger, step: Step, signal: ops.SendSignal) -> None:
    _hand_to_run(ledger, step, signal.run_id, Signal(signal.name, requests.text_of(signal.value)))


def _reply(ledger: Ledger, step: Step, reply: ops.SendReply) -> None:
    request = ledger.state.mailbox.requests.get(reply.request.id)
    if request is None or not request.taken:
        ledger.refuse(step, "NotFound", "that request is not open: it was answered, or never taken")
        return
    value = requests.text_of(reply.value)
    ledger.record(Replied(reply.request.id, value if request.named else None))
    for asker in request.askers:
        ledger.turn.reply(asker, value)
    ledger.settle(step)


def _operate(ledger: Ledger, step: Step, call: ops.CallEntity) -> None:
    state, key = ledger.state, entity_key(call.name, call.key)
    if misfits.waits_before_entity(ledger, step, call):
        return
    answer = not isinstance(call, ops.SignalEntity)
    section = state.locks.get(step.request.lock)
    ledger.record(Launched(step.request.step, key))
    letter = Operate(
        state.idempotency_key(step),
        call.operation,
        requests.text_of(call.args),
        answer,
        section.holds[0].holder if section and answer else "",
        state.interfaces,
        reply_to=state.address(step) if answer else None,
    )
    ledger.turn.ask(key, letter)
    if not answer:
        ledger.settle(step)


def _lock(ledger: Ledger, step: Step, lock: ops.Lock) -> None:
    """One at a time and in one order for all, so that no two sections can wait for each other."""
    holder = f"{ledger.state.idempotency_key(step)}:{step.request.step}"
    for key in sorted({entity_key(name, key) for name, key in lock.entities}):
        if gates.waits_to_acquire(ledger, step, key, holder, Quota()):
            return
    ledger.record(Settled(step.request.step))  # not `settle`: this step goes on holding them


def _delegate(ledger: Ledger, step: Step, delegate: ops.Delegate) -> None:
    state, lineage = ledger.state, ledger.state.started.lineage
    if lineage is None:
        ledger.refuse(step, "Denied", "no run has called this machine")
        return
    key, text = key_of("run", lineage.parent), requests.text_of(delegate.input)
    ledger.record(Launched(step.request.step, key))
    id, address = state.idempotency_key(step), state.address(step)
    ledger.turn.ask(key, TakeStep(state.birth, id, delegate.operation, text, reply_to=address))


_LAUNCHES: dict[type[Operation], Callable[[Ledger, Step, Any], None]] = {
    ops.Spawn: _spawn,
    ops.JoinRun: _join,
    ops.CancelOther: _cancel,
    ops.SendSignal: _signal,
    ops.SendReply: _reply,
    ops.CallEntity: _operate,
    ops.SignalEntity: _operate,
    ops.Lock: _lock,
    ops.Delegate: _delegate,
}
