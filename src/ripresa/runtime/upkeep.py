"""The handlers that go through a whole store: pruning runs, and the preflight."""

import asyncio
from collections.abc import Collection

from ripresa.client import listing
from ripresa.client.arguments import some_of
from ripresa.client.listing import Prune, Pruned
from ripresa.protocol.durations import seconds
from ripresa.protocol.instances import FINISHED, Status
from ripresa.protocol.messages import Visit
from ripresa.runtime import leftovers
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import PAGE, pages
from ripresa.runtime.local import Local, handles
from ripresa.runtime.preflight import Preflight
from ripresa.runtime.pruning import Pruning
from ripresa.runtime.waiting import is_abandoned_transient
from ripresa.store.contract import Query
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
    pruning = Pruning(worker, at_once=PAGE)
    await pruning.erase_due(dict.fromkeys(statuses, before), dry_run=dry_run)
    if not dry_run:
        await leftovers.erase_trees(worker, await leftovers.old_trees(worker, before), before)
        await leftovers.erase_conversations(worker, before)
        await leftovers.erase_sources(worker, await leftovers.all_sources(worker))
    return pruning.erased
