"""Keeps the label whose values take turns in the store, for processes that were not told of it.

A run's group is written by whichever process starts it. A web process that lacked the setting would
otherwise put the runs of all tenants in one group. The worker that changes the label also moves
the runs that are queued already into their new groups.
"""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import START, TASK, THREAD, Head, key_of
from ripresa.store.contract import (
    ABSENT,
    LEASE_SECONDS,
    Commit,
    News,
    Query,
    Store,
    fingerprint,
    first_version,
)

log = logging.getLogger("ripresa")

_KEY = key_of("store", "fair_by")
_FINGERPRINT = fingerprint(_KEY)
_RUNS_AT_ONCE = 200
# Every process reads the label when it renews its lease, so by this time all have the new one.
_FOLLOWED_SECONDS = LEASE_SECONDS / 3


def may_change_fair_by(news: News | None) -> bool:
    """A worker that has just started says only that anything may have changed."""
    return news is None or _FINGERPRINT in news.changed


async def read_fair_by(store: Store, now: float) -> str:
    found = await store.get([_KEY], now)
    return found[0].head.phase if found else ""


async def write_fair_by(store: Store, now: float, label: str) -> bool:
    """Return whether this changed the label. Of two writes at the same moment, one does."""
    found = await store.get([_KEY], now)
    if label == (found[0].head.phase if found else ""):
        return False
    expected = found[0].version if found else ABSENT
    version = expected + 1 if found else first_version(now)
    head = Head("fair_by", "completed", "none", now, now, phase=label)
    return all(await store.commit([Commit(_KEY, expected, version, head)]))


async def regroup_backlog(store: Store, clock: Callable[[], float], label: str) -> None:
    """Regroup the queued runs, and later those that were started before the news got round."""
    changed_at = clock()
    try:
        await _regroup(store, clock, label, created_after=None)
        await asyncio.sleep(_FOLLOWED_SECONDS)
        await _regroup(store, clock, label, created_after=changed_at - _FOLLOWED_SECONDS)
    except StoreError as error:
        log.warning("some queued runs keep the groups that they had before `fair_by`: %s", error)


async def _regroup(
    store: Store, clock: Callable[[], float], label: str, created_after: float | None
) -> None:
    """A run whose commit is refused has had a turn meanwhile, which gave it its group."""
    after = None
    while await read_fair_by(store, clock()) == label:
        query = Query(
            kind="run",
            statuses=["pending"],
            created_after=created_after,
            after=after,
            limit=_RUNS_AT_ONCE,
        )
        if not (found := await store.search(query, clock())):
            return
        commits = []
        for run in found:
            options = run.head.options
            is_queued = run.holder is None and run.head.needs in (START, THREAD, TASK)
            if is_queued and options and (group := options.group(label)) != run.head.group:
                head, due_at = replace(run.head, group=group), run.head.updated_at
                commits.append(Commit(run.key, run.version, run.version + 1, head, wake_at=due_at))
        if commits:
            await store.commit(commits)
        after = found[-1].head.created_at, found[-1].key
        await asyncio.sleep(0)  # a store's calls need not suspend
