"""What serving workers delete by themselves: old runs, and entities that have been idle.

Each of these is a chore, which is done in rounds. The head "store/NAME" says when the next round of
a chore may begin, and the worker whose commit moves that time on does the round. That only avoids
wasted work: it is safe for two rounds to overlap.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from ripresa.protocol.errors import Refused, RipresaError, Unreachable
from ripresa.protocol.instances import Head, Status, key_of
from ripresa.protocol.messages import Erase
from ripresa.runtime import leftovers
from ripresa.runtime.entities import erase_entity
from ripresa.runtime.listing import pages
from ripresa.runtime.pruning import Pruning
from ripresa.runtime.upkeep import fail_abandoned_transients
from ripresa.store.contract import ABSENT, LEASE_SECONDS, Commit, Query, first_version
from ripresa.worker.artifacts import SPARED_SECONDS
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

# A round comes ten times in the age at which things are deleted, and at least this often.
_LONGEST_PAUSE_SECONDS = 600.0
# The pause grows by this for each run that stays and had to be read. That is many times what the
# read costs, so rounds take a small share of the time however many runs are unfinished.
_PAUSE_PER_READ_SECONDS = 0.002
_RUNS_JUDGED_AT_ONCE = 50_000
_ENTITIES_AT_ONCE = 100


class Chore:
    def __init__(
        self, worker: Worker, name: str, pause: float, work: Callable[[], Awaitable[int | None]]
    ) -> None:
        """`work` does one round, and may give how many of the runs that stay it has read."""
        self._worker = worker
        self._name = name
        self._key = key_of("store", name)
        self._pause = pause
        self._work = work
        self._version = ABSENT

    async def keep_up(self) -> None:
        while not self._worker.stopping:
            try:
                await self.take_turn()
            except Unreachable:
                pass  # The poller reports an outage.
            except RipresaError as error:
                if not self._worker.stopping:
                    log.warning("%s is put off until its next round: %s", self._name, error)
            except Exception:
                log.exception("%s is put off until its next round:", self._name)
            await asyncio.sleep(min(self._pause, LEASE_SECONDS))

    async def take_turn(self) -> None:
        """Do a round, unless it is not yet time or another worker is doing it."""
        worker = self._worker
        found = await worker.store.get([self._key], worker.clock())
        # A time does not count if it was set under other settings, or the clock has jumped back.
        head = found[0].head if found and found[0].head.phase == str(self._pause) else None
        if head and head.created_at - LEASE_SECONDS < worker.clock() < head.updated_at:
            return
        self._version = found[0].version if found else ABSENT
        if not await self._put_off(LEASE_SECONDS):
            return
        holding = worker.spawn(self._hold())
        try:
            reads = await self._work() or 0
        finally:
            holding.cancel()
        await self._put_off(self._pause + reads * _PAUSE_PER_READ_SECONDS)

    async def _hold(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            with suppress(RipresaError):
                await self._put_off(LEASE_SECONDS)

    async def _put_off(self, seconds: float) -> bool:
        now, expected = self._worker.clock(), self._version
        version = expected + 1 if expected != ABSENT else first_version(now)
        head = Head(self._name, "completed", "none", now, now + seconds, phase=str(self._pause))
        (applied,) = await self._worker.store.commit([Commit(self._key, expected, version, head)])
        self._version = version if applied else expected
        return applied


def chores_of(worker: Worker, ages: Mapping[Status, float]) -> list[Chore]:
    chores = []
    if ages:
        pause = _pause_for(min(ages.values()))
        chores.append(Chore(worker, "retention", pause, partial(_prune, worker, ages)))
        # Telling that a source is unused can take a read of all heads. At this pace each head is
        # read about twice in its life, whatever the size of the store.
        pause = max(max(ages.values()) / 2, SPARED_SECONDS)
        chores.append(Chore(worker, "retention/sources", pause, partial(_prune_sources, worker)))
    for entity in worker.settings.handlers.values():
        if isinstance(entity, EntityClass) and (age := entity.options.expires) is not None:
            work = partial(_expire, worker, entity.name, age)
            chores.append(Chore(worker, f"expiry/{entity.name}", _pause_for(age), work))
    return chores


def _pause_for(age: float) -> float:
    return min(age / 10, _LONGEST_PAUSE_SECONDS)


async def _prune(worker: Worker, ages: Mapping[Status, float]) -> int:
    await fail_abandoned_transients(worker)
    now, pruning = worker.clock(), Pruning(worker)
    cutoffs = {status: now - age for status, age in ages.items()}
    await pruning.erase_due(cutoffs, batch=_RUNS_JUDGED_AT_ONCE)
    before = max(cutoffs.values())
    await leftovers.erase_conversations(worker, before)
    trees = await leftovers.old_trees(worker, before)
    return pruning.reads + await leftovers.erase_trees(worker, trees, before)


async def _prune_sources(worker: Worker) -> None:
    await leftovers.erase_sources(worker, await leftovers.all_sources(worker))


async def _expire(worker: Worker, entity: str, age: float) -> None:
    before = worker.clock() - age

    async def expire(key: str) -> None:
        with suppress(Refused):  # It has been used since the search.
            await erase_entity(worker, key, Erase(idle_since=before))

    query = Query(
        kind="entity",
        name=entity,
        statuses=["waiting"],
        created_before=before,
        updated_before=before,
    )
    async for page in pages(worker, query):
        idle = [each.key for each in page if not each.head.waiting_for]
        for start in range(0, len(idle), _ENTITIES_AT_ONCE):
            await asyncio.gather(*map(expire, idle[start : start + _ENTITIES_AT_ONCE]))
