"""Routes that start runs, wait for them and act on them."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from ripresa.core.checkpoint.workflow import taken
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Forbidden, Refused
from ripresa.protocol.policy import needs_approval
from ripresa.runtime.run import ReplayReport, Run
from ripresa.runtime.runtime import Signal
from ripresa.server import access, models
from ripresa.server.routing import Call, Routes
from ripresa.server.submissions import name_of, policies_of, program_of

_MCP_IDS = "mcp:"

routes = Routes()


@routes.post("/v1/runs", "run")
async def start(call: Call, body: models.StartRun) -> RunInfo:
    """Start a run, or attach to the one with this id and input.

    With `wait`, the answer comes when the run has ended or halted, or the time is up. A `signal`
    is stored in the same commit, and needs the scope `signal` too.
    """
    if body.id and body.id.startswith(_MCP_IDS):
        raise Refused(f"run ids that start with {_MCP_IDS!r} are for runs started over MCP")
    program, signal = body.program, None
    if isinstance(program, str) and program in call.runtime.app.handlers:
        program = await _machine_or_workflow(call, program)
    else:
        program = program_of(call, program)
    if isinstance(program, Source):
        await _require_own_name(call, name_of(program))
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
    )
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
    await (await call.runtime.get(id)).signal(body.name, body.payload, id=body.id)


@routes.post("/v1/runs/{id}/ask", "signal")
async def ask(call: Call, id: str, body: models.Ask) -> models.Outcome:
    """Send a request for `ctx.wait_request`, and wait for the program's reply."""
    access.require_allowed(call.token, "signals", body.name)
    run = await call.runtime.get(id)
    return await outcome_of(call, run.ask(body.name, body.payload), body.wait)


@routes.post("/v1/runs/{id}/cancel", "run")
async def cancel(call: Call, id: str, body: models.Cancel) -> None:
    """Have a run clean up and end; with `force`, end at once."""
    await (await call.runtime.get(id)).cancel(force=body.force)


@routes.post("/v1/runs/{id}/retry", "run")
async def retry(call: Call, id: str, body: models.Retry) -> None:
    """Let a failed or halted run go on from the step that failed."""
    await (await call.runtime.get(id)).retry(dry_run=body.dry_run)


@routes.post("/v1/runs/{id}/replay", "read", "run")
async def replay(call: Call, id: str, body: models.Replay) -> ReplayReport:
    """Try a run's journal against a program, by default its own. It has no effects."""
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


async def _machine_or_workflow(call: Call, name: str) -> models.Program:
    """A workflow may share its name with a capability, though not with a machine."""
    if not call.runtime.app.handlers[name].terms.first_phase:
        return program_of(call, name)
    if "#" in name:
        raise Refused(f"{name!r} is Ripresa's own, and only an operation can start it")
    access.require_exposed(call.token, call.service.confinement, "capabilities", name)
    if needs_approval([call.token.policy, *call.runtime._policies], name):
        raise Forbidden(f"policy wants an approval for {name}, so call it from a program")
    return name


async def _require_own_name(call: Call, name: str) -> None:
    """A run under another's name would pass for theirs, and take places in their queue."""
    if publisher := access.publisher(call.token):
        versions = await call.runtime.workflows(name)
        if versions and versions[-1].publisher != publisher:
            raise Forbidden(f"{taken(versions[-1])}; give the entry another name")
        if (handler := call.runtime.app.handlers.get(name)) and handler.terms.first_phase:
            raise Forbidden(f"{name!r} is the name of a machine; give the entry another")
