"""Deleting old runs, without taking away one that another run may still need."""

import asyncio
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ripresa.core.run.state import RunState
from ripresa.core.run.voided import effective_records
from ripresa.protocol import journal
from ripresa.protocol.instances import FINISHED, Status, key_of, name_of
from ripresa.protocol.messages import Visit
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import PAGE, pages
from ripresa.store.contract import ABSENT, Commit, Query
from ripresa.worker import logs
from ripresa.worker.worker import Worker

# A late message changes the version even of a finished run, and its deletion then fails. So the
# runs that were missed are tried again, up to this many times.
_PASSES = 3
# These operations work on a run that has finished, but raise if it has been deleted.
_OPERATIONS_BY_ID = frozenset({"join", "cancel"})
_QUOTED_ID = re.compile(r'"(\w[\w.:@+=~-]{0,199})"')


class _RunFacts(NamedTuple):
    """The little that is kept in memory of each run in the store."""

    version: int
    parent: str  # The parent's key. It is empty for a root.
    source: str
    can_go_on: bool  # It is unfinished, or it has failed and so can be retried.
    is_due: bool  # It has the age and the status that were asked to be deleted.


async def erase_runs(
    worker: Worker, before: float, statuses: Collection[Status], dry_run: bool
) -> int:
    """Delete the runs that are due and that nothing needs, and give their number.

    Each is deleted in one commit with its log, and only if it has not changed since it was read.
    """
    count = 0
    for _ in range(_PASSES):
        runs = await _survey(worker, before, statuses)
        lineages = {key: _lineage(runs, key) for key in runs}
        unneeded = await _unneeded(worker, runs, lineages)
        if dry_run:
            return len(unneeded)
        # Parents go first. If one has been retried meanwhile, it needs its children again.
        by_depth: dict[int, list[str]] = defaultdict(list)
        for key in unneeded:
            by_depth[len(lineages[key])].append(key)
        # These are the roots of the trees in which a run changed after it was read.
        changed_roots: set[str] = set()
        for _, keys in sorted(by_depth.items()):
            versions = {
                key: runs[key].version for key in keys if lineages[key][-1] not in changed_roots
            }
            missed = await _erase(worker, versions)
            count += len(versions) - len(missed)
            changed_roots.update(lineages[key][-1] for key in missed)
        if not changed_roots:
            break
    return count


async def erase_trees(worker: Worker, before: float) -> None:
    """A tree holds what its runs have spent, so it stays while one of them can be retried."""
    query = Query(kind="tree", statuses=FINISHED, created_before=before, updated_before=before)
    versions = {each.key: each.version async for page in pages(worker, query) for each in page}
    if not versions:
        return
    async for page in pages(worker, Query(kind="run", statuses=["failed"], created_before=before)):
        for run in page:
            log = await logs.whole(worker.store, run.key)
            if state := RunState.fold(name_of(run.key), effective_records(log)):
                versions.pop(state.tree, None)
    await _erase(worker, versions)


async def _survey(
    worker: Worker, before: float, statuses: Collection[Status]
) -> dict[str, _RunFacts]:
    runs = {}
    async for page in pages(worker, Query(kind="run")):
        for each in page:
            head = each.head
            is_over = head.status in FINISHED and not head.waiting_for
            is_due = is_over and head.status in statuses and head.updated_at < before
            can_go_on = head.status == "failed" or head.status not in FINISHED
            if is_due or can_go_on or head.parent:
                parent = key_of("run", head.parent) if head.parent else ""
                source = sys.intern(head.source)
                runs[each.key] = _RunFacts(each.version, parent, source, can_go_on, is_due)
    return runs


def _lineage(runs: dict[str, _RunFacts], key: str) -> tuple[str, ...]:
    """A run and its ancestors, with the root last. Ids that were used again can form a circle."""
    found = [key]
    while (run := runs.get(found[-1])) and run.parent and run.parent not in found:
        found.append(run.parent)
    return tuple(found)


async def _unneeded(
    worker: Worker, runs: dict[str, _RunFacts], lineages: dict[str, tuple[str, ...]]
) -> set[str]:
    """The runs that are due, less those that a run which stays and can go on may ask for.

    Such a run needs the children that its journal names. If its program can join or cancel, it also
    needs its whole tree, whose ids it may compute or be told, and every run whose id it holds.
    One that can spawn needs the latter too, since it may hand an id to a child that joins.
    """
    unneeded = {key for key, run in runs.items() if run.is_due}
    parents = {runs[key].parent for key in unneeded}
    trees: dict[str, list[str]] = defaultdict(list)
    for key in unneeded:
        trees[lineages[key][-1]].append(key)
    # The keys are hashes of sources. That of a machine is empty.
    operations: dict[str, Collection[str]] = {"": ()}
    staying = [key for key, run in runs.items() if run.can_go_on and not run.is_due]
    while staying and unneeded:
        key = staying.pop()
        source = runs[key].source
        if source not in operations:
            operations[source] = (await worker.artifacts.get(source)).manifest.operations
        uses_ids = not _OPERATIONS_BY_ID.isdisjoint(operations[source])
        holds_ids = uses_ids or "spawn" in operations[source]
        if not (holds_ids or key in parents):
            continue
        records = [r for entry in await logs.whole(worker.store, key) for r in entry.records]
        needed = {record.peer for record in records if isinstance(record, journal.Launched)}
        if uses_ids:
            needed.update(trees.pop(lineages[key][-1], ()))
        if holds_ids:
            needed.update(_runs_mentioned_in(records))
        staying += [each for each in needed & unneeded if runs[each].can_go_on]
        unneeded -= needed
    return unneeded


def _runs_mentioned_in(records: Sequence[journal.Record]) -> Iterable[str]:
    for record in records:
        match record:
            case (
                journal.Started(params=text)
                | journal.Settled(value=text)
                | journal.Signalled(payload=text)
            ):
                yield from (key_of("run", id) for id in _QUOTED_ID.findall(text))


async def _erase(worker: Worker, versions: dict[str, int]) -> list[str]:
    """Delete these instances, and give the keys of those that had changed or had messages.

    One that has messages is given a turn instead, so that their senders get an answer.
    """
    store, keys, missed = worker.store, list(versions), []
    for start in range(0, len(keys), PAGE):
        batch = keys[start : start + PAGE]
        inboxes = await asyncio.gather(*map(store.inbox, batch))
        mailed = {key for key, inbox in zip(batch, inboxes, strict=True) if inbox.rows}
        await asyncio.gather(*(ask(worker, key, Visit()) for key in mailed))
        commits = [Commit(key, versions[key], ABSENT, None) for key in batch if key not in mailed]
        applied = await store.commit(commits) if commits else []
        missed += [each.key for each, done in zip(commits, applied, strict=True) if not done]
        missed += mailed
    return missed
