"""Deleting finished runs, without taking away one that another run may still need."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from math import inf

from ripresa.protocol.instances import Status
from ripresa.protocol.messages import Visit
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import pages
from ripresa.runtime.needs import Needs, RunFacts
from ripresa.store.contract import ABSENT, Commit, Query
from ripresa.worker.worker import Worker

# A late message changes the version even of a finished run, and its deletion then fails. So the
# runs that were missed are tried again, up to this many times.
PASSES = 3
# The turns of other runs wait behind a commit, so by default it deletes only this many.
_ERASED_AT_ONCE = 200


class Pruning:
    """Deletes runs, each in one commit with its log, and only at the version that was judged."""

    def __init__(self, worker: Worker, at_once: int = _ERASED_AT_ONCE) -> None:
        self._worker = worker
        self._at_once = at_once
        self.erased = 0
        self.reads = 0  # How many heads and journals it has read of runs that stay.

    async def erase_due(
        self, cutoffs: Mapping[Status, float], *, dry_run: bool = False, batch: float = inf
    ) -> None:
        """Delete the runs that nothing needs and that finished before the cutoff of their status.

        About `batch` runs are judged together. A failed run of another batch counts as staying.
        """
        for _ in range(PASSES):
            is_done = True
            async for due in self._batches(cutoffs, batch):
                needs = await self.judge(due)
                if dry_run:
                    self.erased += len(needs.unneeded)
                else:
                    is_done &= await self.erase_unneeded(due, needs)
            if is_done:
                return

    async def judge(self, due: dict[str, RunFacts]) -> Needs:
        needs = Needs(self._worker, due)
        await needs.judge()
        self.reads += needs.reads + len(needs.needed_by)
        return needs

    async def erase_unneeded(self, due: dict[str, RunFacts], needs: Needs, first: str = "") -> bool:
        """False if some of them were missed, because a run changed after it was read.

        A failed run that has been retried meanwhile needs other runs again. So after the run
        `first`, the failed ones go, parents before children, and the rest only if all those went.
        """
        lineages = {key: needs.lineage(key) for key in due if key in needs.unneeded}
        stages: dict[tuple[bool, bool, int], list[str]] = defaultdict(list)
        for key, lineage in lineages.items():
            stages[key != first, not due[key].can_go_on, len(lineage)].append(key)
        changed_roots: set[str] = set()
        for (_, has_ended_for_good, _), keys in sorted(stages.items()):
            if changed_roots and has_ended_for_good:
                break
            versions = {
                key: due[key].version for key in keys if lineages[key][-1] not in changed_roots
            }
            missed = await erase(self._worker, versions, self._at_once)
            self.erased += len(versions) - len(missed)
            changed_roots.update(lineages[key][-1] for key in missed)
        return not changed_roots

    async def _batches(
        self, cutoffs: Mapping[Status, float], size: float
    ) -> AsyncIterator[dict[str, RunFacts]]:
        due: dict[str, RunFacts] = {}
        # Failed runs come first, since the runs that they need can go only with them or later.
        for status in sorted(cutoffs, reverse=True):
            before = cutoffs[status]
            query = Query(
                kind="run", statuses=[status], created_before=before, updated_before=before
            )
            async for page in pages(self._worker, query):
                # A finished run waits for something while it keeps a lock or a permit.
                due.update((run.key, RunFacts.of(run)) for run in page if not run.head.waiting_for)
                if len(due) >= size:
                    yield due
                    due = {}
        if due:
            yield due


async def erase(
    worker: Worker, versions: dict[str, int], at_once: int = _ERASED_AT_ONCE
) -> list[str]:
    """Delete these instances, and give the keys of those that had changed or had messages.

    One that has messages is given a turn instead, so that their senders get an answer.
    """
    store, keys, missed = worker.store, list(versions), []
    for start in range(0, len(keys), at_once):
        batch = keys[start : start + at_once]
        inboxes = await asyncio.gather(*map(store.inbox, batch))
        mailed = [key for key, inbox in zip(batch, inboxes, strict=True) if inbox.rows]
        await asyncio.gather(*(ask(worker, key, Visit()) for key in mailed))
        commits = [Commit(key, versions[key], ABSENT, None) for key in batch if key not in mailed]
        applied = await store.commit(commits) if commits else []
        missed += [each.key for each, done in zip(commits, applied, strict=True) if not done]
        missed += mailed
    return missed
