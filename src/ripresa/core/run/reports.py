"""What a run does with the `Report` of a remote step: much as for an attempt of its own."""

from ripresa.core import attempts
from ripresa.core.run import calls, requests
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol.durations import seconds
from ripresa.protocol.journal import Attempted, Learned, Released, Served, Stranded
from ripresa.protocol.messages import NO_TERMS, Report, Terms
from ripresa.protocol.operations import CallCapability


def receive(context: TurnContext, report: Report) -> None:
    """Take in a report. It is ignored if its step no longer waits for it."""
    state, ticket = context.state, report.ticket
    step = state.routed.get(ticket.step)
    if step is None or state.idempotency_key(step) != ticket.idempotency_key:
        return
    if report.obstacle:
        context.release(step)  # Otherwise its permits would hold up the calls that can run.
        context.record(Stranded(ticket.step, report.obstacle))
        return
    if report.terms != state.terms.get(step.handler, NO_TERMS):
        _learn(context, step, report.terms)
    if report.began_at is None:
        context.release(step)
        context.record(Released(ticket.step))
        state.enqueue(step)
        return
    if not step.is_running:
        if report.interface and report.interface not in state.interfaces:
            context.record(Served(report.interface))
        is_call, began_at = step.request.op == "call", report.began_at
        own_retry = requests.operation_of(step, CallCapability).retry if is_call else None
        deadline = step.deadline or attempts.deadline_of(own_retry or report.retry, began_at)
        at_most_once = report.terms.at_most_once
        context.record(Attempted(ticket.step, ticket.attempt, at_most_once, deadline, began_at))
    if report.progress is not None:
        calls.note_progress(context, report.progress)
    if report.survived is not None:
        calls.note_survival(context, report.survived)
    if report.finished is not None:
        calls.finish(context, report.finished, report.retry)
    elif report.crashed:
        calls.count_crashes(context, [step])


def _learn(context: TurnContext, step: PendingStep, terms: Terms) -> None:
    due = None
    # The timeout of a call of a machine is the run's to keep, and it has only now found that out.
    if terms.first_phase and step.request.op == "call" and step.request.due is None:
        timeout = requests.operation_of(step, CallCapability).timeout
        due = None if timeout is None else context.turn.now + seconds(timeout)
    context.record(Learned(step.request.step, terms, due))
