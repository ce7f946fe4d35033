"""What a serving worker does when it starts, and when another worker joins or leaves.

Work that no version of a handler has fitted so far rests in the store, as `core/placement.py` says.
A worker that starts may fit it, and one that has gone may be the one that it was passed to.
Work that is queued for a handler is claimed only by workers that offer it. When the last of those
has gone, the others give that work a turn, in which it records that no live worker offers it.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from ripresa.core.turn import Peer
from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Status, kind_of
from ripresa.runtime.listing import pages
from ripresa.store.contract import Query
from ripresa.worker import roster
from ripresa.worker.worker import Worker

_CHECK_SECONDS = 1.0
_FIRST_CHECK_SECONDS = 0.05


async def follow_fleet(worker: Worker) -> None:
    """Act on each change among the live workers, until cancelled."""
    # The two latest sets of them. A start or a loss is acted on twice, because a turn that was
    # under way the first time may still have placed its work by what it knew before.
    before: set[str] = set()
    earlier: set[str] = set()
    listed: set[str] = set()  # The other workers whose offers this one has seen.
    offered: set[str] | None = None  # The handlers of all live workers, at the latest change.
    # A process that closes at once need not pay for the search.
    await asyncio.sleep(_FIRST_CHECK_SECONDS)
    while not worker.stopping:
        with suppress(StoreError):  # The poller already logs a failing store.
            live = set(await worker.store.live_workers(worker.clock()))
            is_start_or_loss = not earlier or bool((before | earlier) - live)
            # A worker publishes its offers some time after it counts as live, if it serves at all.
            unlisted = sorted(live - listed - {worker.id})
            if is_start_or_loss or await roster.published(worker.store, unlisted):
                peers = await worker.peers.get(fresh=True)
                if any(peer.id not in listed for peer in peers):
                    _offer_to_share(worker)
                if is_start_or_loss:
                    await _visit_misfits(worker)
                offered = await _visit_unoffered(worker, peers, offered)
                listed = {peer.id for peer in peers}
            earlier, before = before, live
        await asyncio.sleep(_CHECK_SECONDS)


def _offer_to_share(worker: Worker) -> None:
    """Give a turn to each busy run, in case it has steps that the new worker has room for."""
    for actor in list(worker.registry.actors.values()):
        if actor.held and kind_of(actor.key) == "run":
            actor.poke()


async def _visit_misfits(worker: Worker) -> None:
    handlers = worker.settings.handlers
    await _visit(worker, "waiting", lambda needs: needs in handlers or kind_of(needs) == "worker")


async def _visit_unoffered(
    worker: Worker, peers: Sequence[Peer], offered_before: set[str] | None
) -> set[str]:
    """Visit the queued work whose handler no live worker offers, and return those on offer."""
    offered = set(worker.settings.handlers).union(*(peer.handlers for peer in peers))
    # The queue may be long, so it is searched only at the start and when a handler has been lost.
    if offered_before is None or offered_before - offered:
        await _visit(worker, "pending", lambda needs: bool(needs) and needs not in offered)
    return offered


async def _visit(worker: Worker, status: Status, is_chosen: Callable[[str], bool]) -> None:
    """Give a turn to the steps and entities that wait for a worker, chosen by what they need."""
    for kind in ("step", "entity"):
        query = Query(kind=kind, statuses=[status], waiting_for="worker")
        async for page in pages(worker, query):
            # A full worker takes no more turns. Steps and misfits also have timers for this.
            if worker.is_full:
                return
            for each in page:
                if is_chosen(each.head.needs):
                    worker.mailed(each.key)
