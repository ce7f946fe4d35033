"""The handlers that go through a whole store: pruning runs, and the preflight."""

import asyncio
from collections.abc import Collection

from ripresa.client import listing
from ripresa.client.arguments import some_of
from ripresa.client.listing import Prune, Pruned
from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.protocol import values
from ripresa.protocol.checkpoints import SESSION_ENTITY
from ripresa.protocol.durations import seconds
from ripresa.protocol.instances import FINISHED, Status, key_of, name_of
from ripresa.protocol.messages import Visit
from ripresa.runtime import pruning
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import PAGE, everything, pages
from ripresa.runtime.local import Local, handles
from ripresa.runtime.preflight import Preflight
from ripresa.runtime.waiting import is_abandoned_transient
from ripresa.store.contract import ABSENT, Commit, Query
from ripresa.worker import logs, workflows
from ripresa.worker.artifacts import SPARED_SECONDS
from ripresa.worker.worker import Worker


@handles(Prune)
async def prune_runs(local: Local, request: Prune) -> Pruned:
    statuses = some_of(request.status, sorted(FINISHED), "status of a finished run") or FINISHED
    before = local.worker.clock() - seconds(request.older_than)
    return Pruned(await prune(local.worker, before, statuses, request.dry_run), request.dry_run)


@handles(listing.Preflight)
async def preflight(local: Local, request: listing.Preflight) -> list[listing.Misfit]:
    return [each async for each in Preflight(local.worker, local.programs).misfits()]


async def fail_abandoned_transients(worker: Worker) -> None:
    """Give each transient run whose process died a turn, in which it fails."""
    # An unfinished transient run is always "running", so no other runs have to be read.
    async for page in pages(worker, Query(kind="run", statuses=["running"], tier="none")):
        abandoned = [each.key for each in page if is_abandoned_transient(each)]
        await asyncio.gather(*(ask(worker, key, Visit()) for key in abandoned))


async def prune(worker: Worker, before: float, statuses: Collection[Status], dry_run: bool) -> int:
    """Delete old runs, and then the trees, conversations and sources that only they used."""
    await fail_abandoned_transients(worker)
    count = await pruning.erase_runs(worker, before, statuses, dry_run)
    if not dry_run and set(statuses) == FINISHED:
        await pruning.erase_trees(worker, before)
    if not dry_run:
        await _erase_conversations(worker, before)
        await _erase_sources(worker)
    return count


async def _erase_conversations(worker: Worker, before: float) -> None:
    """Delete the agent sessions whose run is gone. A later run with the same id does not count."""
    store, query = worker.store, Query(kind="entity", name=SESSION_ENTITY, created_before=before)
    async for page in pages(worker, query):
        orphans = []
        for session in page:
            state = EntityInstance(session.key, await logs.whole(store, session.key)).state
            run_id = values.decode(state).get("run_id")
            runs = await store.get([key_of("run", run_id)], worker.clock()) if run_id else []
            if run_id and not (runs and runs[0].head.created_at <= session.head.created_at):
                orphans.append(Commit(session.key, session.version, ABSENT, None))
        await store.commit(orphans)


async def _erase_sources(worker: Worker) -> None:
    """Delete the sources that no run is on and no version or build names.

    A start stamps its source, which changes the version, so a source that is used meanwhile stays.
    """
    query = Query(kind="source", updated_before=worker.clock() - SPARED_SECONDS)
    unused = {name_of(each.key): each async for page in pages(worker, query) for each in page}
    for workflow in await everything(worker, "workflow"):
        stored = await workflows.load(worker.store, name_of(workflow.key))
        for version in stored.versions.values():
            unused.pop(version.source, None)
        for build in stored.builds.values():
            unused.pop(build.source, None)
    async for page in pages(worker, Query(kind="run")):
        for run in page:
            unused.pop(run.head.source, None)
        if not unused:
            return
    commits = [Commit(each.key, each.version, ABSENT, None) for each in unused.values()]
    for start in range(0, len(commits), PAGE):
        await worker.store.commit(commits[start : start + PAGE])
