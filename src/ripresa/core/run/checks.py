"""The checks on a step that a program asks for, against its manifest, its policy and the limits.

A guest may have been taken over by the code that it runs, so nothing that it says is trusted.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ripresa.core.run import misfits, requests
from ripresa.core.run.context import TurnContext
from ripresa.protocol import operations as ops
from ripresa.protocol import policy, values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, builtin_handler, entity_handler
from ripresa.protocol.durations import (
    Duration,
    Moment,
    epoch_seconds,
    positive_seconds,
    seconds_left,
)
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.hostapi import Request
from ripresa.protocol.instances import checked_name, entity_key
from ripresa.protocol.interfaces import offer_name
from ripresa.protocol.operations import Operation
from ripresa.protocol.policy import Policy
from ripresa.util.spelling import nearest


class Denied(Refused):
    """A well-formed request that this run may not make."""


class UnknownCapability(Refused):
    pass


class LimitExceeded(Refused):
    pass


class NoTimeLeft(Refused):
    """A call's timeout is over before it starts, so no attempt is made."""


def failure_of(refusal: Refused) -> Failure:
    """The error that the program sees."""
    if isinstance(refusal, NoTimeLeft):
        return Failure("TimeoutError", "TimeoutError", str(refusal))
    own = isinstance(refusal, Denied | UnknownCapability | LimitExceeded)
    return Failure("StepError", type(refusal).__name__ if own else "InvalidArguments", str(refusal))


def check(
    manifest: Manifest, context: TurnContext, request: Request, operation: Operation
) -> float | None:
    """Raise `Refused`, or give the moment at which the step's timer fires, if it has one."""
    _authorize(context, manifest, operation)
    if request.lock:
        _check_section(context, request.lock, operation)
    if operation.payload:
        payload = requests.text_of(getattr(operation, operation.payload))
        values.verify(payload, operation.payload, context.turn.host.limits)
    own_check = _check_hosted if operation.hosted else _CHECKS.get(type(operation))
    return None if own_check is None else own_check(context, manifest, operation)


def _authorize(context: TurnContext, manifest: Manifest, operation: Operation) -> None:
    # Sleeping is always allowed. It has no effect, and libraries sleep on a program's behalf.
    if operation.op not in manifest.operations and not isinstance(operation, ops.Sleep):
        raise Denied(f"ctx.{operation.op} is not in the program's manifest")
    if operation.parks and context.state.transient:
        raise Denied(f"a transient run cannot use ctx.{operation.op}; run it as durable")
    for section, target in requests.targets_of(operation):
        if not policy.matches(target, getattr(manifest, section)):
            raise Denied(f"{target!r} is not among the {section} in the program's manifest")
    if context.policies and (reason := denial(context.policies, operation)):
        raise Denied(reason)


def denial(policies: Sequence[Policy], operation: Operation) -> str | None:
    reason = policy.refusal(policies, "operations", operation.op)
    for section, target in requests.targets_of(operation):
        reason = reason or policy.refusal(policies, section, target)
    return reason


def _check_section(context: TurnContext, lock: str, operation: Operation) -> None:
    """Allow only what cannot deadlock while the program holds a lock."""
    section = context.state.locks.get(lock)
    if section is None:
        raise Denied(f"ctx.{operation.op} comes from a critical section that has ended")
    if not operation.in_section:
        raise Denied(f"ctx.{operation.op} is not allowed inside ctx.lock")
    if isinstance(operation, ops.CallEntity):
        name = f"{operation.name} {operation.key!r}"
        locked = entity_key(operation.name, operation.key) in section.met
        if isinstance(operation, ops.SignalEntity) and locked:
            raise Denied(f"{name} is locked here: use ctx.call_entity, not ctx.signal_entity")
        if not isinstance(operation, ops.SignalEntity) and not locked:
            raise Denied(f"inside ctx.lock only locked entities can be called, and {name} is not")


def _deadline(
    context: TurnContext, duration: Duration | None, until: Moment | None
) -> float | None:
    if duration is not None and until is not None:
        raise Refused("give a duration or `until`, not both")
    if until is not None:
        return epoch_seconds(until)
    return None if duration is None else context.turn.now + seconds_left(duration)


def _check_call(context: TurnContext, manifest: Manifest, call: ops.CallCapability) -> float | None:
    options = context.turn.host.options(call.name)
    # Whether another worker has a name that this one lacks is found out at dispatch.
    if "#" in call.name or not call.name:
        raise UnknownCapability(f"there is no capability {call.name!r}")
    if call.retry is not None:
        call.retry.check()
    if call.heartbeat_timeout is not None:
        positive_seconds(call.heartbeat_timeout, "heartbeat_timeout")
    if call.timeout is not None and seconds_left(call.timeout) == 0:
        raise NoTimeLeft(f"{call.name} was not started, since its timeout had already passed")
    if options is None or options.machine is None:
        return None
    if reason := unfit_for_machine(call):
        raise Refused(reason)
    return _deadline(context, call.timeout, None)


def unfit_for_machine(call: ops.CallCapability) -> str | None:
    """Why the call's options do not suit a machine, if they do not."""
    if call.retry is not None:
        return f"{call.name} is a machine, whose phases have a retry policy of their own"
    if call.heartbeat_timeout is not None:
        return f"{call.name} is a machine, whose phases have their own heartbeat_timeout"
    return None


def _check_sleep(context: TurnContext, manifest: Manifest, sleep: ops.Sleep) -> float:
    return end_of_sleep(context, sleep)


def end_of_sleep(context: TurnContext, sleep: ops.Sleep) -> float:
    due = _deadline(context, sleep.duration, sleep.until)
    if due is None:
        raise Refused("ctx.sleep needs a duration, or `until`")
    state, allowed = context.state, context.turn.host.limits.transient_seconds
    if state.transient and due > state.created_at + allowed:
        raise Denied(
            f"a transient run cannot sleep past the limit transient_seconds ({allowed:g});"
            " run it as durable"
        )
    return due


def _check_wait(context: TurnContext, manifest: Manifest, wait: ops.WaitSignal) -> float | None:
    return _deadline(context, wait.timeout, wait.until)


def _check_signal(context: TurnContext, manifest: Manifest, signal: ops.SendSignal) -> None:
    checked_name(signal.run_id, "run id")


def _check_spawn(context: TurnContext, manifest: Manifest, spawn: ops.Spawn) -> None:
    checked_name(spawn.workflow, "workflow name")
    if spawn.id is not None:
        checked_name(spawn.id, "run id")
    check_depth(context, context.state.depth + 1)


def check_depth(context: TurnContext, depth: int) -> None:
    if depth > (deepest := context.turn.host.limits.child_depth):
        raise LimitExceeded(f"children nest too deep: the limit child_depth is {deepest}")


def _check_join(context: TurnContext, manifest: Manifest, join: ops.JoinRun) -> float | None:
    if checked_name(join.id, "run id") == context.state.run_id:
        raise Refused("a run cannot join itself")
    return _deadline(context, join.timeout, join.until)


def _check_cancel(context: TurnContext, manifest: Manifest, cancel: ops.CancelOther) -> None:
    checked_name(cancel.id, "run id")


def _check_entity(
    context: TurnContext, manifest: Manifest, name: str, key: str | int
) -> frozenset[str]:
    """Gives the entity's operations, if this worker has it."""
    entity_key(name, key)
    options = context.turn.host.options(entity_handler(name))
    is_known = options is not None or manifest.is_sure_of("entities", name)
    if name.startswith(BUILT_IN_ENTITY) or not (is_known or misfits.had(context, "entities", name)):
        raise Refused(f"there is no entity {name!r}")
    return frozenset() if options is None else options.operations


def _check_entity_call(context: TurnContext, manifest: Manifest, call: ops.CallEntity) -> None:
    known = _check_entity(context, manifest, call.name, call.key)
    is_known = not known or call.operation in known
    if not (is_known or misfits.had(context, "entities", call.name, call.operation)):
        hint = nearest(call.operation, tuple(sorted(known)))
        raise Refused(f"{call.name} has no operation {call.operation!r}; {hint}")
    # Nobody would hear the entity refuse a signal, so its sender is told now.
    if isinstance(call, ops.SignalEntity) and context.comparison is not None:
        name = offer_name("entities", call.name, call.operation)
        if mistake := context.comparison.mistake(name, bytes(call.args)):
            raise Refused(mistake)


def _check_lock(context: TurnContext, manifest: Manifest, lock: ops.Lock) -> float | None:
    for name, key in lock.entities:
        _check_entity(context, manifest, name, key)
    return _deadline(context, lock.timeout, lock.until)


def _check_reply(context: TurnContext, manifest: Manifest, reply: ops.SendReply) -> None:
    if reply.error is not None and reply.value != ops.NULL:
        raise Refused("ctx.reply takes a value or an `error`, not both")


def _check_hosted(context: TurnContext, manifest: Manifest, operation: Operation) -> float | None:
    # As with a capability, a name in the manifest was there when the run started, so another worker
    # may have it.
    elsewhere = any(
        manifest.is_sure_of(section, target) or misfits.had(context, section, target)
        for section, target in requests.targets_of(operation)
    )
    host, handler = context.turn.host, builtin_handler(operation.op)
    # A standby, or a worker that serves only part of its app, leaves the handler to others.
    if host.options(handler) is None and not (elsewhere or host.app_has(handler)):
        wanted = " or ".join(operation.targets.values()) or "roles"
        raise Denied(f"ctx.{operation.op} needs {wanted}, and this host has none")
    return None


# Only the operations that have a timer, or a rule beyond their fields' types, need an entry.
_CHECKS: dict[type[Operation], Callable[[TurnContext, Manifest, Any], float | None]] = {
    ops.CallCapability: _check_call,
    ops.Sleep: _check_sleep,
    ops.WaitSignal: _check_wait,
    ops.WaitRequest: _check_wait,
    ops.WaitApproval: _check_wait,
    ops.SendSignal: _check_signal,
    ops.SendReply: _check_reply,
    ops.Spawn: _check_spawn,
    ops.JoinRun: _check_join,
    ops.CancelOther: _check_cancel,
    ops.CallEntity: _check_entity_call,
    ops.SignalEntity: _check_entity_call,
    ops.Lock: _check_lock,
}
