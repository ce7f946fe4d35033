"""Making sure that queues with a backlog learn this worker's limits.

A queue applies the limit of the worker that takes its turn. If all the runs that hold its permits
are parked, it gets no message and takes no turn. It would then never learn that a deploy has raised
or removed its limit.
"""

import asyncio
from contextlib import suppress

from ripresa.protocol.errors import StoreError
from ripresa.runtime.listing import pages
from ripresa.store.contract import Query
from ripresa.worker.worker import Worker

# The visits are repeated because, in a rolling deploy, an old worker may be the last to take a
# queue's turn.
VISIT_SECONDS = 30.0
_FIRST_VISIT_SECONDS = 0.05
_BACKLOGS = (
    Query(kind="queue", statuses=["waiting"], waiting_for="queue"),
    Query(kind="queue", statuses=["waiting"], waiting_for="timer"),
)


async def visit_backlogs(worker: Worker) -> None:
    """Give each such queue a turn, and another whenever it has changed, until cancelled."""
    visited: dict[str, float] = {}
    # A process that closes at once need not pay for the search.
    await asyncio.sleep(_FIRST_VISIT_SECONDS)
    while not worker.stopping:
        with suppress(StoreError):  # The poller already logs a failing store.
            visited = await _visit(worker, visited)
        await asyncio.sleep(VISIT_SECONDS)


async def _visit(worker: Worker, before: dict[str, float]) -> dict[str, float]:
    """Visit the queues that have changed. `before` and the result say when each last did."""
    visited: dict[str, float] = {}
    for query in _BACKLOGS:
        async for page in pages(worker, query):
            # A full worker takes no more turns, so the rest must wait for the next round.
            if worker.is_full:
                return before | visited
            # A queue that another worker holds is visited once that worker has let go of it.
            for queue in (each for each in page if each.holder in (None, worker.id)):
                visited[queue.key] = queue.head.updated_at
                if before.get(queue.key) != queue.head.updated_at:
                    worker.mailed(queue.key)
    return visited
