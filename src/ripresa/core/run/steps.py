"""The start of a step: limits, checks, and its record."""

from msgspec.structs import replace

from ripresa.core.run import checks, requests
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.state import WAITS
from ripresa.core.run.stragglers import of_step
from ripresa.protocol import policy
from ripresa.protocol.artifact import COMPUTED, Manifest
from ripresa.protocol.errors import Refused
from ripresa.protocol.hostapi import Request
from ripresa.protocol.journal import Delegated
from ripresa.protocol.messages import Address, Draw, TakeStep
from ripresa.protocol.operations import Call


def begin_for_machine(ledger: Ledger, letter: TakeStep) -> None:
    """The host defines what its machines may use, so no manifest binds them. Policy still does."""
    owner = ledger.state.by_child.get(letter.birth)
    if owner is None or letter.reply_to is None:
        ledger.turn.refuse(letter.reply_to, f"run {ledger.state.run_id} no longer waits for this")
        return
    key = f"{owner.request.key}/{letter.op}:{letter.id[:8]}"
    granted = Manifest(operations=(letter.op,), capabilities=(COMPUTED,), knowledge=(COMPUTED,))
    delegated = Delegated(ledger.state.requested, owner.request.step, letter.reply_to)
    begin(ledger, granted, Request(key, letter.op, letter.input, owner.request.place), delegated)


def begin(
    ledger: Ledger, manifest: Manifest, request: Request, delegated: Delegated | None = None
) -> None:
    """Record a request. One that is refused is recorded too, with the refusal as its result."""
    state = ledger.state
    if not _within_limits(ledger, request):
        return
    operation = refusal = due = None
    try:
        operation = requests.parse(request.op, request.input)
        due = checks.check(ledger, manifest, request, operation)
    except Refused as error:
        refusal = error
    # Whoever approves a call must be able to read all of it; and no replay repeats a machine's.
    policies, whole = ledger.policies, delegated is not None
    if policies and isinstance(operation, Call):
        whole |= policy.needs_approval(policies, operation.name)
    record = requests.describe(state.requested, request, operation, whole)
    if policies and not state.is_housekeeping(request.key):
        budget = ledger.budget
        record = replace(record, charges=policy.charges(budget, record.op, record.target))
        if not state.tree and (reason := policy.overspent(budget, state.spent, record.charges)):
            ledger.fail("BudgetExceeded", reason, request.place)
            return
    if due is not None or request.lock:
        record = replace(record, due=due, lock=request.lock if request.lock in state.locks else "")
    if request.after:
        awaited = (key for key in request.after if state.stragglers.any_in(of_step(key)))
        record = replace(record, after=tuple(dict.fromkeys(awaited)))
    ledger.record(record)
    if delegated is not None:
        ledger.record(delegated)
    step = state.pending[record.step]
    step.operation = operation
    if refusal is None and request.op not in WAITS:
        state.enqueue(step)
        return
    # It touches nothing, so it need not wait to hear that the budget covers it.
    if step.charges:
        draw = Draw(step.charges, ledger.budget, reply_to=Address(state.key, ""))
        ledger.turn.ask(state.tree, draw)
    if refusal is not None:
        ledger.refuse(step, checks.error_type(refusal), str(refusal))


def _within_limits(ledger: Ledger, request: Request) -> bool:
    state, limits = ledger.state, ledger.turn.host.limits
    if state.requested >= limits.steps:
        ledger.exceed("steps", "too many steps", request.place)
    elif state.journal_bytes >= limits.journal_bytes:
        ledger.exceed("journal_bytes", "the journal is full", request.place)
    elif state.cleanup is not None and state.requested - state.cleanup[1] >= limits.cleanup_steps:
        ledger.exceed("cleanup_steps", "clean-up took too many steps", request.place)
    elif (
        request.key in state.by_key
        or request.key in state.locks
        or not requests.has_sound_key(request)
    ):
        message = f"the step key {request.key!r:.80} is in use, empty or too long"
        ledger.fail("BadStepKey", message, request.place)
    return not state.is_over
