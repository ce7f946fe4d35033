"""Routes that start runs, wait for them and act on them."""

import re
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Forbidden, Refused
from ripresa.protocol.policy import budget_of, charges, needs_approval, overspent
from ripresa.runtime.run import ReplayReport, Run
from ripresa.runtime.starting import Signal
from ripresa.server import access, models, owners
from ripresa.server.routing import Call, Routes
from ripresa.server.submissions import (
    is_machine,
    name_of,
    policies_of,
    program_of,
    require_own_name,
)

_SCHEDULED_ID = re.compile(r".*@[0-9]{8}T[0-9]{6}Z")

routes = Routes()


@routes.post("/v1/runs", "run")
async def start(call: Call, body: models.StartRun) -> RunInfo:
    """Start a run, or attach to the one with this id and input.

    With `wait`, the answer comes when the run has ended or halted, or the time is up. A `signal`
    is stored in the same commit, and needs the scope `signal` too.
    """
    owner = await _owner(call, body.id) if body.id else access.owner(call.token)
    program, signal = body.program, None
    if machine := isinstance(program, str) and is_machine(call, program):
        _require_machine(call, name_of(program))
    else:
        program = program_of(call, program)
    if isinstance(program, Source):
        await require_own_name(call, name_of(program))
    if body.signal:
        access.require_scopes(call.token, "signal")
        access.require_allowed(call.token, "signals", body.signal.name)
        signal = Signal(body.signal.name, body.signal.payload, body.signal.id)
    run = await call.runtime.start(
        program,
        body.params,
        id=body.id,
        profile=body.profile,
        policy=policies_of(call, body.policy, submitted=isinstance(program, Source)),
        signal=signal,
        eager=body.wait > 0,
        owner=owner,
    )
    if body.id and not machine and "read" not in call.token.scopes:
        await _require_bound(call, run, "attach to")
    return await _info(call, run, models.WaitQuery(body.wait))


@routes.get("/v1/runs", "read")
async def list_runs(call: Call, query: models.RunQuery) -> models.RunPage:
    """Runs, newest first, without their results."""
    found = await call.runtime.list(
        status=query.status,
        workflow=query.workflow,
        waiting_for=query.waiting_for,
        since=query.since,
        until=query.until,
        after=query.after,
        limit=query.limit + 1,
    )
    page = found[: query.limit]
    return models.RunPage(page, page[-1].id if len(found) > len(page) else None)


@routes.get("/v1/runs/{id}", "read")
async def get_run(call: Call, id: str, query: models.WaitQuery) -> RunInfo:
    """A run's status, what it waits for, and its result.

    With `wait`, the answer comes when the run has ended or halted, or the time is up.
    """
    return await _info(call, await call.runtime.get(id), query)


@routes.post("/v1/runs/{id}/signal", "signal")
async def signal(call: Call, id: str, body: models.SendSignal) -> None:
    """Buffer a signal for `ctx.wait_signal`."""
    access.require_allowed(call.token, "signals", body.name)
    await (await call.run_to_act_on(id)).signal(body.name, body.payload, id=body.id)


@routes.post("/v1/runs/{id}/ask", "signal")
async def ask(call: Call, id: str, body: models.Ask) -> models.Outcome:
    """Send a request for `ctx.wait_request`, and wait for the program's reply."""
    access.require_allowed(call.token, "signals", body.name)
    run = await call.run_to_act_on(id)
    return await outcome_of(call, run.ask(body.name, body.payload, id=body.id), body.wait)


@routes.post("/v1/runs/{id}/cancel", "run")
async def cancel(call: Call, id: str, body: models.Cancel) -> None:
    """Have a run clean up and end; with `force`, end at once."""
    await (await call.run_to_act_on(id)).cancel(force=body.force)


@routes.post("/v1/runs/{id}/retry", "run")
async def retry(call: Call, id: str, body: models.Retry) -> None:
    """Let a failed or halted run go on from the step that failed.

    A token with a policy may retry only runs that are under it; a machine, only if it may start it.
    With the run's `updated_at`, a repeat of the request does not retry a later failure.
    """
    run = await call.run_to_act_on(id)
    info = await run.info()
    if is_machine(call, name := info.workflow):
        if "admin" not in call.token.scopes or access.has_policy(call.token):
            _require_machine(call, name)
    else:
        await _require_bound(call, run, "retry")
    if body.updated_at not in (None, info.updated_at):
        raise Refused(
            f"run {id} has changed since it was seen, perhaps by an earlier retry, and is now"
            f" {info.status}; look at it again before you retry it"
        )
    await run.retry(dry_run=body.dry_run)


@routes.post("/v1/runs/{id}/replay", "read", "admin")
async def replay(call: Call, id: str, body: models.Replay) -> ReplayReport:
    """Try a run's journal against a program, by default its own. It has no effects.

    The program gets the run's seed, and could tell it in an error: hence the scope `admin`.
    """
    program = None if body.program is None else program_of(call, body.program)
    return await (await call.runtime.get(id)).replay(program)


@routes.post("/v1/runs/{id}/upgrade", "admin")
async def upgrade(call: Call, id: str, body: models.Upgrade) -> None:
    """Move a run to a program that its journal fits. The run keeps its own policy."""
    access.require_no_policy(call.token, "upgrade a run")
    await (await call.runtime.get(id)).upgrade(program_of(call, body.program))


@routes.post("/v1/prune", "admin")
async def prune(call: Call, body: models.Prune) -> models.Pruned:
    """Delete the runs that finished longer ago than `older_than`."""
    count = await call.runtime.prune(body.older_than, status=body.status, dry_run=body.dry_run)
    return models.Pruned(count, body.dry_run)


async def outcome_of(call: Call, work: Awaitable[Any], seconds: float) -> models.Outcome:
    try:
        return models.Outcome(True, await call.patiently(work, seconds))
    except TimeoutError:
        return models.Outcome(False)


async def _info(call: Call, run: Run, query: models.WaitQuery) -> RunInfo:
    if query.wait:
        with suppress(TimeoutError):
            waiting = run.drive() if query.until == "stuck" else run.wait()
            return await call.patiently(waiting, query.wait)
    return await run.info()


async def _owner(call: Call, id: str) -> str:
    """For whom to start the run with this id. The store lets only its owner attach."""
    if id.startswith(owners.MCP_IDS):
        raise Refused(f"run ids that start with {owners.MCP_IDS!r} are for runs started over MCP")
    if access.reaches_others(call.token) and (found := await owners.beginning_of(call.runtime, id)):
        return found.owner
    if _SCHEDULED_ID.fullmatch(id):  # the tick that finds its id taken starts nothing
        raise Refused("run ids that end with @ and a time are for scheduled runs")
    return access.owner(call.token)


def _require_machine(call: Call, name: str) -> None:
    if "#" in name:
        raise Refused(f"{name!r} is Ripresa's own, and only an operation can set it going")
    call.require_exposed("call", "capabilities", name)
    policies = [call.token.policy, *call.runtime.policies]
    if needs_approval(policies, name):
        raise Forbidden(f"policy wants an approval for {name}, so call it from a program")
    budget = budget_of(policies)
    if reason := overspent(budget, {}, charges(budget, "call", name)):
        raise Forbidden(reason)


async def _require_bound(call: Call, run: Run, deed: str) -> None:
    """Else the token would get work done, or its result, beyond its policy."""
    if access.has_policy(call.token):
        started = await owners.beginning_of(call.runtime, run.id)
        if started is None or call.token.policy not in started.policies:
            raise Forbidden(f"run {run.id} is not under the token's policy, so it cannot {deed} it")
