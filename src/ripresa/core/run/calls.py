"""Capability calls: intents, results, retries, and attempts that a crash cut off."""

from collections import deque

import msgspec

from ripresa.core import attempts
from ripresa.core.machine import Effect, Terms
from ripresa.core.run import checks, gates, misfits, peers, requests, stopping
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.pending import Step
from ripresa.core.run.phases import Phases
from ripresa.protocol import policy
from ripresa.protocol.checkpoints import Origin
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Failure
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Attempted, Cut, Progressed, Retrying, Withdrawn
from ripresa.protocol.messages import Finished, Progress, Ticket, Use
from ripresa.protocol.operations import Call, Operation


def dispatch(ledger: Ledger, phases: Phases | None) -> None:
    """Record an intent for every ready call that the driver has room for."""
    ready = ledger.state.ready
    for name, queue in list(ready.items()):
        terms = ledger.turn.host.terms(name)
        if terms is not None:
            _dispatch_queue(ledger, queue, terms, phases)
        while queue and queue[0].request.step not in ledger.state.pending:
            queue.popleft()
        if not queue:
            del ready[name]


def _dispatch_queue(
    ledger: Ledger, queue: deque[Step], terms: Terms, phases: Phases | None
) -> None:
    state, turn = ledger.state, ledger.turn
    guarded = bool(ledger.policies or terms.quota or terms.first_phase)
    held_back = []
    while queue:
        step = queue.popleft()
        number = step.request.step
        if number not in state.pending or stopping.holds_back(ledger, step):
            continue
        if misfits.waits_for_app(ledger, step, phases):
            continue
        if guarded and _diverted(ledger, step, terms):
            continue
        key = state.idempotency_key(step)
        if turn.host.is_running(key):
            held_back.append(step)
            continue
        call = _call_of(ledger, step)
        effect = Effect(
            Ticket(number, step.attempt + 1, key),
            call.name,
            phases.arguments() if phases and phases.in_phase else bytes(call.args),
            terms.timeout if call.timeout is None else seconds(call.timeout),
            alone=step.cuts >= attempts.CUTS_BEFORE_ALONE,
        )
        if not turn.host.admit(effect):
            held_back.append(step)
            break
        ledger.record(Attempted(number, step.attempt + 1, terms.at_most_once))
        turn.effects.append(effect)
        if terms.quota is not None and terms.quota.rate is not None:
            turn.ask(step.holds[0].gate, Use(step.holds[0].holder))
    queue.extendleft(reversed(held_back))


def _diverted(ledger: Ledger, step: Step, terms: Terms) -> bool:
    """Whether the call goes to a gate, to a machine or nowhere, instead of to an attempt now.

    Policy is consulted before every attempt, since it may have narrowed while the call waited.
    """
    state, name = ledger.state, step.handler
    policies = () if state.is_housekeeping(step.request.key) else ledger.policies
    if denial := checks.denial(policies, requests.operation_of(step, Operation)):
        ledger.refuse(step, "Denied", denial)
        return True
    if gates.waits_for_tree(ledger, step):
        return True
    needs_approval = step.request.op == "call" and policy.needs_approval(policies, name)
    if needs_approval and gates.waits_for_approval(ledger, step):
        return True
    if terms.first_phase:
        peers.start_machine(ledger, step, _call_of(ledger, step), terms.first_phase)
        return True
    queue, holder = key_of("queue", f"capability/{name}"), state.address(step).token
    return bool(terms.quota and gates.waits_to_acquire(ledger, step, queue, holder, terms.quota))


def finish(ledger: Ledger, finished: Finished) -> None:
    step = _attempting(ledger, finished.ticket)
    if step is None:
        return
    number, name = step.request.step, step.handler
    if step.at_most_once and (finished.timed_out or finished.interrupted):
        why = "timed out" if finished.timed_out else "was stopped"
        if finished.interrupted and finished.error is not None:
            why = f"failed as its worker stopped ({finished.error!s:.300})"
        ledger.settle(step, error=attempts.outcome_unknown(name, why))
    elif finished.interrupted:
        ledger.release(step)
        ledger.record(Withdrawn(number))
        ledger.state.enqueue(step)
    elif finished.error is None:
        ledger.settle(step, finished.value)
    else:
        _retry_or_fail(ledger, step, finished, finished.error)


def _retry_or_fail(ledger: Ledger, step: Step, finished: Finished, error: Failure) -> None:
    state, request, host = ledger.state, step.request, ledger.turn.host
    own_retry = _call_of(ledger, step).retry
    terms = host.terms(step.handler) or Terms()
    pause = attempts.pause_before_retry(own_retry or terms.retry, finished)
    # The program's own retries count, or a short timeout would get it any number of calls for one.
    charges = request.charges if own_retry else ()
    if pause is None:
        ledger.settle(step, error=error)
    elif state.journal_bytes >= host.limits.journal_bytes:
        ledger.exceed("journal_bytes", "the journal is full", request.place)
    elif not state.tree and (reason := policy.overspent(ledger.budget, state.spent, charges)):
        ledger.fail("BudgetExceeded", reason, request.place)
    else:
        ledger.release(step)
        ledger.record(Retrying(request.step, error, ledger.turn.now + pause, charges))


def note_progress(ledger: Ledger, progress: Progress) -> None:
    has_room = ledger.state.journal_bytes < ledger.turn.host.limits.journal_bytes
    if has_room and _attempting(ledger, progress.ticket) is not None:
        ledger.record(Progressed(progress.ticket.step, progress.ticket.attempt, progress.value))


def recover(ledger: Ledger) -> None:
    """Account for the attempts that the journal shows as running, and that nobody is running."""
    state, culprit = ledger.state, None
    for number, step in list(state.running.items()):
        if ledger.turn.host.will_report(state.ticket(step)):
            continue
        ledger.release(step)
        ledger.record(Cut(number))
        if step.at_most_once:
            unknown = attempts.outcome_unknown(step.request.target, "was cut off by a crash")
            ledger.settle(step, error=unknown)
        else:
            state.enqueue(step)
            if step.cuts >= attempts.CUTS_BEFORE_HALT:
                culprit = step.request
    if culprit is not None and state.halted is None:
        ledger.halt(attempts.keeps_crashing(culprit.target, culprit.place))


def _call_of(ledger: Ledger, step: Step) -> Call:
    """A hosted operation is a call of its built-in handler."""
    if step.request.op == "call":
        return requests.operation_of(step, Call)
    state, policies = ledger.state, ledger.policies
    origin = Origin(
        state.run_id,
        state.birth,
        state.idempotency_key(step),
        ledger.turn.now,
        sorted({path for each in policies for path in each.deny_paths}),
        sorted({path for each in policies for path in each.approve_paths}),
        any(each.require_review for each in policies),
    )
    args = {"request": requests.operation_of(step, Operation), "origin": origin}
    return Call(step.handler, msgspec.Raw(msgspec.json.encode(args)))


def _attempting(ledger: Ledger, ticket: Ticket) -> Step | None:
    step = ledger.state.running.get(ticket.step)
    return step if step is not None and ledger.state.ticket(step) == ticket else None
