"""Capability calls: intents, results, retries, and attempts that a crash cut off."""

from collections import deque

from ripresa.core import attempts
from ripresa.core.machine import Effect, Terms
from ripresa.core.run import requests
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.state import Step
from ripresa.protocol.durations import seconds
from ripresa.protocol.journal import Attempted, Cut, Progressed, Retrying, Withdrawn
from ripresa.protocol.messages import Finished, Progress, Ticket
from ripresa.protocol.operations import Call


def dispatch(ledger: Ledger) -> None:
    """Record an intent for every ready call that the driver has room for."""
    ready = ledger.state.ready
    for name, queue in list(ready.items()):
        terms = ledger.turn.host.terms(name)
        if terms is not None:
            _dispatch_queue(ledger, queue, terms)
        while queue and queue[0].request.step not in ledger.state.pending:
            queue.popleft()
        if not queue:
            del ready[name]


def _dispatch_queue(ledger: Ledger, queue: deque[Step], terms: Terms) -> None:
    state, turn = ledger.state, ledger.turn
    held_back = []
    while queue:
        step = queue.popleft()
        number = step.request.step
        if number not in state.pending:
            continue
        key = state.idempotency_key(step)
        if step.attempt and turn.host.is_running(key):
            held_back.append(step)
            continue
        call = _call_of(step)
        effect = Effect(
            Ticket(number, step.attempt + 1, key),
            call.name,
            bytes(call.args),
            terms.timeout if call.timeout is None else seconds(call.timeout),
            alone=step.cuts >= attempts.CUTS_BEFORE_ALONE,
        )
        if not turn.host.admit(effect):
            held_back.append(step)
            break
        ledger.record(Attempted(number, step.attempt + 1, terms.at_most_once))
        turn.effects.append(effect)
    queue.extendleft(reversed(held_back))


def finish(ledger: Ledger, finished: Finished) -> None:
    step = _attempting(ledger, finished.ticket)
    if step is None:
        return
    number, name = step.request.step, step.request.target
    if step.at_most_once and (finished.timed_out or finished.interrupted):
        why = "timed out" if finished.timed_out else "was stopped"
        ledger.settle(step, error=attempts.outcome_unknown(name, why))
    elif finished.interrupted:
        ledger.record(Withdrawn(number))
        ledger.state.enqueue(step)
    elif finished.error is None:
        ledger.settle(step, finished.value)
    else:
        retry = _call_of(step).retry or (ledger.turn.host.terms(name) or Terms()).retry
        pause = attempts.pause_before_retry(retry, finished)
        if pause is None:
            ledger.settle(step, error=finished.error)
        elif ledger.state.journal_bytes >= ledger.turn.host.limits.journal_bytes:
            ledger.exceed("journal_bytes", "the journal is full", step.request.place)
        else:
            ledger.record(Retrying(number, finished.error, ledger.turn.now + pause))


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


def _attempting(ledger: Ledger, ticket: Ticket) -> Step | None:
    step = ledger.state.running.get(ticket.step)
    return step if step is not None and ledger.state.ticket(step) == ticket else None


def _call_of(step: Step) -> Call:
    # Before a replay there is only the recorded form. It is good for its options, and nothing is
    # dispatched until the replay has brought the whole arguments back.
    call = step.operation or requests.parse("call", step.request.input)
    assert isinstance(call, Call)
    return call
