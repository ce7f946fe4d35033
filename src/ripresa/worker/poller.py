"""A worker's look-out: it keeps the lease, and finds in the store what others have left there."""

import asyncio
import logging
from typing import TYPE_CHECKING

from ripresa.protocol.errors import Fenced, NotFound, StoreError, Unreachable
from ripresa.protocol.instances import kind_of, name_of
from ripresa.protocol.messages import Reply, decode_message
from ripresa.store.contract import ABSENT, LEASE_SECONDS, Commit

if TYPE_CHECKING:
    from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

# Callers that wait for a run sit out an outage of the store for this long. The worker always does.
OUTAGE_SECONDS = 60.0
_RENEW_SECONDS = LEASE_SECONDS / 6
_CLAIM_BATCH = 256
# Polling a watched instance costs about this, so many watchers are polled less often.
_SECONDS_PER_WATCHED = 0.0005


async def poll(worker: "Worker") -> None:
    """Until it is cancelled, or the store is fenced."""
    store, clock, loop = worker.store, worker.clock, worker.loop
    renew_at = clock() + _RENEW_SECONDS
    watch_at, last_error, worked_at = 0.0, "", loop.time()
    while True:
        claimed_all = True
        worker.retire_idle()
        try:
            if not renew_at - LEASE_SECONDS < clock() < renew_at:
                await store.renew(worker.id, clock())
                renew_at = clock() + _RENEW_SECONDS
                await worker.scopes.driven.forget_idle(store, clock(), worker.actors)
            await _visit(worker)
            claimed_all = await _claim(worker)
            await _collect_replies(worker)
            if loop.time() >= watch_at:
                watch_at = loop.time() + await _watch(worker) * _SECONDS_PER_WATCHED
            last_error, worked_at = "", loop.time()
        except Fenced as error:
            worker.fenced = error
            worker.clients.fail_all(error)
            return await worker.abort()
        except StoreError as error:
            patience = OUTAGE_SECONDS if isinstance(error, Unreachable) else 0
            if str(error) != last_error:
                log.warning("cannot look for work: %s", error)
            if last_error and loop.time() >= worked_at + patience:
                worker.clients.fail_all(error)
            last_error = str(error)
        await (store.wait_for_news() if claimed_all else asyncio.sleep(0.001))


async def _visit(worker: "Worker") -> None:
    for scope in worker.scopes.all.copy():
        for key in await scope.to_visit(worker.store, worker.clock()):
            worker.mailed(key)


async def _claim(worker: "Worker") -> bool:
    """Whether all that needs a turn is now taken up."""
    keys = None
    if worker.is_full:
        keys = {key for key, actor in worker.actors.items() if actor.held}
    elif not worker.settings.serve:
        # An owner may die with a message of ours unread, and then nobody else need come for it.
        keys = {*worker.scopes.driven.keys, *worker.clients.asked}
    if worker.stopping or (keys is not None and not keys):
        return True
    before = len(worker.actors)
    for key in await worker.store.claim(worker.id, worker.clock(), _CLAIM_BATCH, keys):
        worker.actor(key).check_inbox()
    return len(worker.actors) - before < _CLAIM_BATCH


async def _collect_replies(worker: "Worker") -> None:
    clients, key = worker.clients, worker.clients.key
    if clients.asked and (rows := (await worker.store.inbox(key)).rows):
        for _, data in rows:
            if isinstance(reply := decode_message(data, key), Reply):
                clients.answer(reply)
        consumed = [id for id, _ in rows]
        await worker.commits.submit(Commit(key, ABSENT, ABSENT, None, consumed=consumed))


async def _watch(worker: "Worker") -> int:
    """Look at the watched instances that another worker may be moving, and give their number."""
    clients = worker.clients
    keys = {key for key in clients.watched if key not in worker.actors}
    count = len(keys)
    for found in await worker.store.get(keys, worker.clock()) if keys else ():
        keys.remove(found.key)
        clients.saw(found.key, found.head, None)
    for key in keys - worker.actors.keys():
        clients.lose_sight(key, NotFound(f"there is no {kind_of(key)} {name_of(key)}"))
    return count
