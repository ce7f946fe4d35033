"""Which finished runs another run may still need. Every way of deleting a run asks here.

Only a run that can go on needs others: one that is unfinished, or has failed and can be retried. So
the completed and cancelled runs that stay, which are nearly all of a large store, are not read.
"""

import asyncio
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, get_args

from ripresa.protocol import journal
from ripresa.protocol.instances import Status, key_of
from ripresa.runtime.listing import PAGE, pages
from ripresa.store.contract import LEASE_SECONDS, Query, StoredInstance
from ripresa.worker import logs
from ripresa.worker.worker import Worker

_CAN_GO_ON = tuple(each for each in get_args(Status) if each not in ("completed", "cancelled"))
# These operations work on a run that has finished, but raise if it has been deleted.
_OPERATIONS_BY_ID = frozenset({"join", "cancel"})
_QUOTED_ID = re.compile(r'"(\w[\w.:@+=~-]{0,199})"')


class RunFacts(NamedTuple):
    """The little that is kept in memory of a run."""

    version: int
    parent: str  # The parent's key. It is empty for a root.
    source: str
    can_go_on: bool

    @classmethod
    def of(cls, run: StoredInstance) -> "RunFacts":
        head = run.head
        parent = key_of("run", head.parent) if head.parent else ""
        return cls(run.version, parent, sys.intern(head.source), head.status in _CAN_GO_ON)


class Needs:
    """The judgement on some runs that are due to be deleted.

    A run that stays and can go on needs the children that its journal names. If its program can
    join or cancel, it also needs its whole tree, whose ids it may compute or be told, and every run
    whose id it holds. One that can spawn needs the latter too, since it may hand an id to a child.
    """

    def __init__(self, worker: Worker, due: dict[str, RunFacts]) -> None:
        self._worker = worker
        self._runs = dict(due)
        self._parents = {key: run.parent for key, run in due.items()}
        self._parents_of_due = set(self._parents.values())
        # The keys are hashes of sources. That of a machine is empty.
        self._operations: dict[str, Collection[str]] = {"": ()}
        self.unneeded = set(due)
        self.needed_by: dict[str, str] = {}
        self.reads = 0  # How many heads and journals of other runs it took.

    async def judge(self) -> None:
        staying = await self._staying()
        await self._find_ancestors([*self.unneeded, *filter(self._uses_ids, staying)])
        trees: dict[str, list[str]] = defaultdict(list)
        for key in self.unneeded:
            trees[self.lineage(key)[-1]].append(key)
        while staying and self.unneeded:
            key = staying.pop()
            if not await self._may_need_others(key, self._runs[key]):
                continue
            log = await logs.whole(self._worker.store, key)
            records = [record for entry in log for record in entry.records]
            needed = {record.peer for record in records if isinstance(record, journal.Launched)}
            if self._uses_ids(key):
                needed.update(trees.pop(self.lineage(key)[-1], ()))
            if self._holds_ids(self._runs[key].source):
                needed.update(_runs_mentioned_in(records))
            for each in sorted(needed & self.unneeded):
                self.unneeded.remove(each)
                self.needed_by[each] = key
                staying += [each] if self._runs[each].can_go_on else []
            self.reads += 1
            await asyncio.sleep(0)  # A store's calls need not suspend.

    def lineage(self, key: str) -> tuple[str, ...]:
        """A run and its ancestors, with the root last. Ids that were used again can form a ring."""
        found = [key]
        while (parent := self._parents.get(found[-1])) and parent not in found:
            found.append(parent)
        return tuple(found)

    async def _staying(self) -> list[str]:
        """The runs that can go on, are not due, and may need others.

        A search goes from new to old. Meanwhile an old run may hand an id to a new one and end, and
        neither would be seen. So the newest are searched again after a search of several pages.
        """
        began, staying = self._worker.clock(), dict[str, None]()
        for since in (None, began - LEASE_SECONDS):
            query = Query(kind="run", statuses=_CAN_GO_ON, created_after=since)
            async for page in pages(self._worker, query):
                self.reads += len(page)
                for each in page:
                    key, run = each.key, RunFacts.of(each)
                    if key in self.unneeded and run.version == self._runs[key].version:
                        continue
                    self.unneeded.discard(key)  # It has been retried, or its id has been taken.
                    if await self._may_need_others(key, run):
                        self._runs[key], self._parents[key], staying[key] = run, run.parent, None
            if self.reads < PAGE:
                break
        return list(staying)

    async def _find_ancestors(self, keys: Iterable[str]) -> None:
        worker, parents = self._worker, self._parents
        while keys := sorted({parents[key] for key in keys} - {""} - set(parents)):
            parents.update(dict.fromkeys(keys, ""))
            for start in range(0, len(keys), PAGE):
                for run in await worker.store.get(keys[start : start + PAGE], worker.clock()):
                    parents[run.key] = RunFacts.of(run).parent

    async def _may_need_others(self, key: str, run: RunFacts) -> bool:
        if run.source not in self._operations:
            artifact = await self._worker.artifacts.get(run.source)
            self._operations[run.source] = artifact.manifest.operations
        return key in self._parents_of_due or self._holds_ids(run.source)

    def _uses_ids(self, key: str) -> bool:
        return not _OPERATIONS_BY_ID.isdisjoint(self._operations[self._runs[key].source])

    def _holds_ids(self, source: str) -> bool:
        return not (_OPERATIONS_BY_ID | {"spawn"}).isdisjoint(self._operations[source])


def _runs_mentioned_in(records: Sequence[journal.Record]) -> Iterable[str]:
    for record in records:
        match record:
            case (
                journal.Started(params=text)
                | journal.Settled(value=text)
                | journal.Signalled(payload=text)
            ):
                yield from (key_of("run", id) for id in _QUOTED_ID.findall(text))
