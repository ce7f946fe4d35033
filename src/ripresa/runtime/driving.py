"""Deciding when `Run.drive` can return.

It follows a scope: the run, and every instance that the run waits for or has sent work to.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from ripresa.client.run import PATIENCE_SECONDS
from ripresa.protocol.errors import Unreachable
from ripresa.protocol.instances import FINISHED, Wait, key_of, kind_of
from ripresa.store.contract import StoredInstance
from ripresa.worker.poller import OUTAGE_SECONDS
from ripresa.worker.scope import Scope
from ripresa.worker.worker import Worker

T = TypeVar("T")

_FROM_OUTSIDE = frozenset({"signal", "request", "approval", "repair"})
_POLL_SECONDS = 0.05
_SECONDS_PER_INSTANCE = 0.0002
_RETRY_SECONDS = 0.1


async def through_outages(look: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call that is safe to repeat until the store answers, or has been down too long."""
    clock, deadline = asyncio.get_running_loop().time, None
    while True:
        try:
            return await look()
        except Unreachable:
            deadline = deadline or clock() + OUTAGE_SECONDS
            if clock() >= deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def until_stuck(worker: Worker, scope: Scope) -> None:
    """Wait until nothing in the scope has work to do, and no timer is worth waiting for."""
    while True:
        await asyncio.sleep(max(_POLL_SECONDS, len(scope.keys) * _SECONDS_PER_INSTANCE))
        if await through_outages(lambda: _has_come_to_rest(worker, scope)):
            return


async def until_tidy(worker: Worker, scope: Scope) -> None:
    """Wait until entities have run what they were sent, and cancelled children have cleaned up."""
    while not await through_outages(lambda: _is_tidy(worker, scope)):
        await asyncio.sleep(max(0.005, len(scope.keys) * _SECONDS_PER_INSTANCE))


async def _has_come_to_rest(worker: Worker, scope: Scope) -> bool:
    keys = set(scope.keys)
    found = await worker.store.get(keys, worker.clock())
    # A finished run may still hold a permit for a step that has yet to stop. If the worker that
    # held the run has died, this one has to take it up to release the permit.
    worker.drive(each.key for each in found if each.head.status in FINISHED and _is_active(each))
    if not _is_stuck(found, worker.clock()):
        return False
    # An instance joins the scope when a turn here names it. Another process may have taken those
    # turns, so the heads are consulted too.
    awaited = {_awaited(wait) for each in found for wait in each.head.waiting_for} - {""}
    scope.add(awaited)
    worker.drive(awaited)
    return await _is_still(worker, scope, keys, found)


async def _is_tidy(worker: Worker, scope: Scope) -> bool:
    keys = set(scope.keys)
    # The inboxes are read before the heads. A message that is taken in between then shows in the
    # head, so it cannot be missed by both.
    unread = {key for key in keys if await _has_mail(worker, [key])}
    found = await worker.store.get(keys, worker.clock())
    chores = {i.key for i in found if kind_of(i.key) != "run" or i.head.cancelling}
    left = unread | chores.intersection(each.key for each in found if _is_active(each))
    # An instance that another worker holds is that worker's to finish.
    left -= {each.key for each in found if each.holder not in (None, worker.id)}
    return not left and scope.keys == keys


def _is_active(instance: StoredInstance) -> bool:
    head = instance.head
    # It may still hold a lock or a permit for a step that has yet to stop.
    if head.status in FINISHED:
        return any(wait.kind == "step" for wait in head.waiting_for)
    queued = any(wait.kind == "queue" for wait in head.waiting_for)
    return head.status == "running" or (head.status == "pending" and not queued)


def _is_stuck(instances: list[StoredInstance], now: float) -> bool:
    if any(map(_is_active, instances)):
        return False
    waits = [wait for instance in instances for wait in instance.head.waiting_for]
    soonest = min((wait.until for wait in waits if wait.until is not None), default=None)
    return soonest is None or (soonest > now + PATIENCE_SECONDS and any(map(_is_outside, waits)))


def _awaited(wait: Wait) -> str:
    """The key of the instance that this wait is for, if there is one."""
    if wait.id and wait.kind != "approval":
        return key_of("run", wait.id)
    if wait.kind in ("entity", "lock"):
        return key_of("entity", wait.name)
    return key_of("queue", wait.name) if wait.kind == "queue" else ""


def _is_outside(wait: Wait) -> bool:
    return wait.kind in _FROM_OUTSIDE or (wait.kind == "worker" and bool(wait.name))


async def _is_still(
    worker: Worker, scope: Scope, keys: set[str], before: list[StoredInstance]
) -> bool:
    """Whether no message was on its way while the heads were read."""
    if scope.new or scope.keys != keys or any(map(worker.is_working_on, keys)):
        return False
    if await _has_mail(worker, keys):
        return False
    after = await worker.store.get(keys, worker.clock())
    return {(i.key, i.version) for i in before} == {(i.key, i.version) for i in after}


async def _has_mail(worker: Worker, keys: Iterable[str]) -> bool:
    for key in keys:
        if (await worker.store.inbox(key)).rows:
            return True
    return False
