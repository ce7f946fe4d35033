"""Starting a step: the host's checks, then whatever its operation needs."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from ripresa.core.run import requests
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.state import Step
from ripresa.protocol import values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.durations import Duration, Moment, epoch_seconds, seconds
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.hostapi import Request
from ripresa.protocol.operations import Call, Operation, Sleep


class Denied(Refused):
    """A well-formed request that this run may not make."""


class UnknownCapability(Refused):
    pass


_ERROR_TYPES = {Denied: "Denied", UnknownCapability: "UnknownCapability"}


def begin(ledger: Ledger, manifest: Manifest, request: Request) -> None:
    """Record a request. One that is refused is recorded too, with the refusal as its result."""
    state = ledger.state
    if not _within_limits(ledger, request):
        return
    operation = refusal = due = None
    try:
        operation = requests.parse(request.op, request.input)
        _authorize(ledger, manifest, operation)
        due = _CHECKS[type(operation)](ledger, manifest, operation)
    except Refused as error:
        refusal = error
    record = requests.describe(state.requested, request, operation)
    ledger.record(record if due is None else replace(record, due=due))
    step = state.pending[record.step]
    step.operation = operation
    if refusal is not None:
        kind = _ERROR_TYPES.get(type(refusal), "InvalidArguments")
        ledger.settle(step, error=Failure("StepError", kind, str(refusal)))
    elif isinstance(operation, Call):
        state.enqueue(step)


def fire(ledger: Ledger, step: Step) -> None:
    """The step's timer is due."""
    if step.request.op == "call":
        ledger.state.enqueue(step)
    else:
        ledger.settle(step)


def _within_limits(ledger: Ledger, request: Request) -> bool:
    state, limits = ledger.state, ledger.turn.host.limits
    if state.requested >= limits.steps:
        ledger.exceed("steps", "too many steps", request.place)
    elif state.journal_bytes >= limits.journal_bytes:
        ledger.exceed("journal_bytes", "the journal is full", request.place)
    elif state.cleanup is not None and state.requested - state.cleanup[1] >= limits.cleanup_steps:
        ledger.exceed("cleanup_steps", "clean-up took too many steps", request.place)
    elif request.key in state.by_key or not requests.has_sound_key(request):
        message = f"the step key {request.key!r:.80} is in use, empty or too long"
        ledger.fail("BadStepKey", message, request.place)
    return state.ended is None


def _authorize(ledger: Ledger, manifest: Manifest, operation: Operation) -> None:
    # Timers touch nothing, and libraries start them on a program's behalf.
    if operation.op not in manifest.operations and not isinstance(operation, Sleep):
        raise Denied(f"ctx.{operation.op} is not in the program's manifest")
    for field, section in operation.targets.items():
        target, granted = getattr(operation, field), getattr(manifest, section)
        if target not in granted and not any(fnmatchcase(target, each) for each in granted):
            raise Denied(f"{target!r} is not among the {section} in the program's manifest")
    if operation.payload:
        payload = bytes(getattr(operation, operation.payload)).decode()
        values.verify(payload, operation.payload, ledger.turn.host.limits)


def _deadline(ledger: Ledger, duration: Duration | None, until: Moment | None) -> float | None:
    if duration is not None and until is not None:
        raise Refused("give a duration or `until`, not both")
    if until is not None:
        return epoch_seconds(until)
    return None if duration is None else ledger.turn.now + seconds(duration)


def _check_call(ledger: Ledger, manifest: Manifest, call: Call) -> None:
    # A name in the manifest was there when the run started, so another worker may have it.
    if call.name not in manifest.capabilities and ledger.turn.host.terms(call.name) is None:
        raise UnknownCapability(f"there is no capability {call.name!r}")
    if call.timeout is not None:
        seconds(call.timeout)
    if call.retry is not None:
        seconds(call.retry.backoff)
        seconds(call.retry.max_backoff or 0)


def _check_sleep(ledger: Ledger, manifest: Manifest, sleep: Sleep) -> float:
    due = _deadline(ledger, sleep.duration, sleep.until)
    if due is None:
        raise Refused("ctx.sleep needs a duration, or `until`")
    state, allowed = ledger.state, ledger.turn.host.limits.transient_seconds
    if state.transient and due > state.created_at + allowed:
        raise Denied(
            f"a transient run cannot sleep past the limit transient_seconds ({allowed:g});"
            " run it as durable"
        )
    return due


# Each raises `Refused`, or gives the moment at which the step's timer fires.
_CHECKS: dict[type[Operation], Callable[[Ledger, Manifest, Any], float | None]] = {
    Call: _check_call,
    Sleep: _check_sleep,
}
