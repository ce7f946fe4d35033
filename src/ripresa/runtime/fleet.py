"""What a serving worker does when it starts, and when another worker joins or leaves.

Work that no version of a handler has fitted so far rests in the store, as `core/placement.py` says.
A worker that starts may fit it, and one that has gone may be the one that it was passed to.
"""

import asyncio
from contextlib import suppress

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import kind_of
from ripresa.runtime.listing import pages
from ripresa.store.contract import Query
from ripresa.worker.worker import Worker

_CHECK_SECONDS = 1.0
_FIRST_CHECK_SECONDS = 0.05
_MISFITS = (
    Query(kind="step", statuses=["waiting"], waiting_for="worker"),
    Query(kind="entity", statuses=["waiting"], waiting_for="worker"),
)


async def follow_fleet(worker: Worker) -> None:
    """Act on each change among the live workers, until cancelled."""
    # The two latest sets of them. A change is acted on twice, because a new worker publishes its
    # offers a moment after it counts as live.
    before: set[str] = set()
    earlier: set[str] = set()
    # A process that closes at once need not pay for the search.
    await asyncio.sleep(_FIRST_CHECK_SECONDS)
    while not worker.stopping:
        with suppress(StoreError):  # The poller already logs a failing store.
            live = set(await worker.store.live_workers(worker.clock()))
            if live != before or live != earlier:
                worker.peers.forget()
                if live - (before & earlier) - {worker.id}:
                    _offer_to_share(worker)
                if not earlier or (before | earlier) - live:
                    await _visit_misfits(worker)
            earlier, before = before, live
        await asyncio.sleep(_CHECK_SECONDS)


def _offer_to_share(worker: Worker) -> None:
    """Give a turn to each busy run, in case it has steps that the new worker has room for."""
    for actor in list(worker.registry.actors.values()):
        if actor.held and kind_of(actor.key) == "run":
            actor.poke()


async def _visit_misfits(worker: Worker) -> None:
    for query in _MISFITS:
        async for page in pages(worker, query):
            # A full worker takes no more turns. The rest are offered again by their own timers.
            if worker.is_full:
                return
            for each in page:
                needs = each.head.needs
                if needs in worker.settings.handlers or kind_of(needs) == "worker":
                    worker.mailed(each.key)
