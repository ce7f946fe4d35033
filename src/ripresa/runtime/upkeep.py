"""Work on many instances at once."""

import asyncio
from collections.abc import Collection

from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.protocol import values
from ripresa.protocol.checkpoints import SESSION_ENTITY
from ripresa.protocol.instances import FINISHED, Kind, Status, key_of, name_of
from ripresa.protocol.messages import Visit
from ripresa.runtime import pruning
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import PAGE, pages
from ripresa.runtime.run import is_abandoned_transient
from ripresa.store.contract import ABSENT, Commit, Query, StoredInstance
from ripresa.worker import logs, workflows
from ripresa.worker.artifacts import SPARED_SECONDS
from ripresa.worker.worker import Worker


async def everything(worker: Worker, kind: Kind) -> list[StoredInstance]:
    found = [each async for page in pages(worker, Query(kind=kind)) for each in page]
    return sorted(found, key=lambda each: each.key)


async def fail_abandoned_transients(worker: Worker) -> None:
    # They are always "running", so this reads no more than the runs that are.
    async for page in pages(worker, Query(kind="run", statuses=["running"], tier="none")):
        abandoned = [each.key for each in page if is_abandoned_transient(each)]
        await asyncio.gather(*(ask(worker, key, Visit()) for key in abandoned))


async def prune(worker: Worker, before: float, statuses: Collection[Status], dry_run: bool) -> int:
    """Delete old runs, and then what only they had a use for."""
    await fail_abandoned_transients(worker)
    count = await pruning.erase_runs(worker, before, statuses, dry_run)
    if not dry_run and set(statuses) == FINISHED:
        await pruning.erase_trees(worker, before)
    if not dry_run:
        await _erase_conversations(worker, before)
        await _erase_sources(worker)
    return count


async def _erase_conversations(worker: Worker, before: float) -> None:
    """Those whose run is gone, even if its id has been used again."""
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
    """Those that no run is on and no version names. One that is stamped meanwhile stays."""
    query = Query(kind="source", updated_before=worker.clock() - SPARED_SECONDS)
    unused = {name_of(each.key): each async for page in pages(worker, query) for each in page}
    for workflow in await everything(worker, "workflow"):
        for version in await workflows.versions(worker.store, name_of(workflow.key)):
            unused.pop(version.source, None)
    async for page in pages(worker, Query(kind="run")):
        for run in page:
            unused.pop(run.head.source, None)
        if not unused:
            return
    commits = [Commit(each.key, each.version, ABSENT, None) for each in unused.values()]
    for start in range(0, len(commits), PAGE):
        await worker.store.commit(commits[start : start + PAGE])
