"""Routes for those who review and decide: approvals, reviews and integration lanes."""

from contextlib import suppress
from typing import get_args

import msgspec
from msgspec.structs import replace

from ripresa.client.errors import AlreadyFinished
from ripresa.client.finding import ListRuns
from ripresa.client.run import Approve, Decide, Decided, Reject, Run
from ripresa.core.run.report import RunInfo
from ripresa.core.run.step import APPROVAL
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import FINISHED, Status, Wait
from ripresa.protocol.journal import Blocked, Requested
from ripresa.repos import lane
from ripresa.server import access, changes, journals, models
from ripresa.server.routing import HttpCall, Routes

_UNFINISHED = frozenset(get_args(Status)) - FINISHED
_QUEUED_LANDINGS = 1000
_RECENT_LANDINGS = 50
_REJECTIONS = 5

routes = Routes()


@routes.get("/v1/approvals", "read")
async def list_approvals(call: HttpCall, query: models.ApprovalQuery) -> models.ApprovalPage:
    """The open approvals of a page of runs, newest run first unless `order` is `oldest`."""
    open_approvals = call.service.approvals
    if query.order == "oldest":
        page = await open_approvals.oldest_runs(query.after, query.limit)
    else:
        request = ListRuns(waiting_for="approval", after=query.after, limit=query.limit)
        page = await call.runtime.send(request)
    approvals = [
        await _approval(call, info, wait)
        for info in page.runs
        for wait in await open_approvals.of(info)
    ]
    return models.ApprovalPage(approvals, page.next)


@routes.get("/v1/runs/{id}/approvals/{approval}", "read")
async def get_approval(call: HttpCall, id: str, approval: str) -> models.ApprovalDetail:
    """An open approval in full; where there is a commit, with its diff and its reviews."""
    report = await call.service.report(id)
    waits = await call.service.approvals.of(report.info)
    wait = next((each for each in waits if each.id == approval), None)
    if wait is None:
        raise NotFound(f"run {id} has no open approval {approval!r:.80}")
    found = await _approval(call, report.info, wait)
    steps = report.history.steps
    step = next((each for each in reversed(steps) if each.key == wait.step), None)
    commit = found.commit or changes.mentioned(wait, steps)
    change, error = await changes.change_of(call.runtime, commit) if commit else (None, "")
    rejected = [each for each in steps if each.decision and not each.decision.approved]
    return models.ApprovalDetail(
        found,
        step,
        change,
        error,
        changes.step_number(wait),
        report.history.params,
        rejected[-_REJECTIONS:],
    )


@routes.serve(Approve)
async def approve(call: HttpCall, id: str, body: Approve) -> Decided:
    return await _decide(call, id, body)


@routes.serve(Reject)
async def reject(call: HttpCall, id: str, body: Reject) -> Decided:
    return await _decide(call, id, body)


@routes.get("/v1/lanes", "read")
async def list_lanes(call: HttpCall) -> list[models.Lane]:
    """For each repo, the commits that are in line to land, and those that lately were."""
    runtime = call.runtime
    lanes = {name: models.Lane(name, repo.base, [], []) for name, repo in runtime.app.repos.items()}
    queued = await runtime.list(workflow=lane.NAME, status=_UNFINISHED, limit=_QUEUED_LANDINGS)
    recent = await runtime.list(workflow=lane.NAME, status=FINISHED, limit=_RECENT_LANDINGS)
    for id in dict.fromkeys(each.id for each in (*reversed(queued), *recent)):
        with suppress(NotFound):  # The run may have been pruned since it was listed.
            report = await (await runtime.get(id)).report()
            info, params = report.info, report.history.params
            # After the first generation, the params are a snapshot that holds the state.
            state = params["state"] if info.generation else params
            commit = msgspec.convert(state["source"], models.Commit)
            if found := lanes.get(commit.repo):
                landing = models.Landing(info, state["origin"]["run_id"], commit)
                (found.recent if info.status in FINISHED else found.queue).append(landing)
    return list(lanes.values())


async def _approval(call: HttpCall, info: RunInfo, wait: Wait) -> models.Approval:
    commit = await changes.to_land(call.runtime, info.id, wait)
    return models.Approval(info.id, info.workflow, info.updated_at, wait, commit)


async def _decide(call: HttpCall, id: str, body: Decide) -> Decided:
    approval = await _approval_meant(call, await call.runtime.get(id), body)
    return await call.runtime.send(replace(body, approval=approval, by=_decider(call, body)), id)


async def _approval_meant(call: HttpCall, run: Run, body: Decide) -> str:
    """The id of the approval that this request decides.

    A request that names none may be a repeat, or come from someone who saw an earlier approval. So
    it is accepted only if the run has never asked for more than one.
    """
    if body.approval is not None:
        return body.approval
    info = await run.info()
    if info.status in FINISHED:
        raise AlreadyFinished(f"run {run.id} has finished ({info.status})")
    ids = [wait.id for wait in await call.service.approvals.of(info)]
    if not ids:
        raise Refused(f"run {run.id} is not waiting for an approval")
    if len(ids) > 1:
        listed = ", ".join(ids[:10])
        raise Refused(f"run {run.id} waits for {len(ids)} approvals; name one of {listed}")
    if info.generation or await _count_asked(call, run) > 1:
        raise Refused(
            f"run {run.id} may have asked for another approval before, so give the id of the one"
            f" that you mean as `approval`; the open one is {ids[0]}"
        )
    return ids[0]


async def _count_asked(call: HttpCall, run: Run) -> int:
    """The approvals that this generation of the run has asked for, however they ended."""
    count = 0
    async for _, entry in journals.entries(call.runtime, run.id):
        count += sum(
            (isinstance(record, Requested) and record.op == "wait_approval")
            or (isinstance(record, Blocked) and record.prerequisite == APPROVAL)
            for record in entry.records
        )
    return count


def _decider(call: HttpCall, body: Decide) -> str:
    """Who to record as deciding. The token's name comes first, since `by` cannot be verified."""
    return access.identity(call.token) + (f" for {body.by}" if body.by else "")
