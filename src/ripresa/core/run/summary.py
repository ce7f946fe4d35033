"""A run's head: its status, and what it waits for."""

from itertools import islice

from ripresa.core.machine import Host
from ripresa.core.run.state import RunState, Step
from ripresa.protocol.instances import Head, Status, Wait

LISTED_WAITS = 20


def summarize(state: RunState, host: Host) -> Head:
    status: Status
    waits: tuple[Wait, ...] = ()
    error = None
    if state.ended is not None:
        status, error = state.ended.status, state.ended.error
    elif state.halted is not None:
        status, error = "halted", state.halted
        waits = (Wait("repair", state.halted.type),)
    else:
        shown = islice(state.pending.values(), LISTED_WAITS)
        waits = tuple([_wait(state, step, host) for step in shown])
        if state.running or (host.drives and has_work(state, host)):
            status = "running"
        elif not host.drives and (has_work(state, host) or state.ready):
            status = "pending"
        else:
            status = "waiting"
        if status == "pending" or not waits:
            waits = (Wait("worker"), *waits)
    return Head(
        state.started.workflow,
        status,
        "none" if state.transient else "replay",
        state.created_at,
        state.at,
        state.requested,
        waits,
        error,
        state.custom_status,
        state.phase,
    )


def has_work(state: RunState, host: Host) -> bool:
    """Whether this driver could move the run on, given a turn and room."""
    if state.events or (state.cancelling and state.cleanup is None):
        return True
    return any(host.terms(name) is not None for name in state.ready)


def _wait(state: RunState, step: Step, host: Host) -> Wait:
    request = step.request
    if request.op == "sleep":
        return Wait("timer", "", request.key, request.due)
    detail = f"{step.error!s:.300}" if step.error else ""
    if step.due is not None:
        return Wait("retry", request.target, request.key, step.due, step.attempt, detail)
    if request.step not in state.running and host.drives and host.terms(request.target) is None:
        return Wait("worker", request.target, request.key, detail="no such capability here")
    return Wait("step", request.target, request.key, None, step.attempt, detail)
