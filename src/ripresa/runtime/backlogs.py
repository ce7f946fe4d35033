"""Bringing this worker's limits to the queues that have a backlog.

A queue follows the limit of the worker that takes its turn. But one whose holders are all parked
gets no mail, and so would never hear that a deploy has raised or removed its limit.
"""

import asyncio
from contextlib import suppress

from ripresa.protocol.errors import StoreError
from ripresa.runtime.listing import pages
from ripresa.store.contract import Query
from ripresa.worker.worker import Worker

# It looks again since, in a rolling deploy, an old worker may be the last to take a queue's turn.
VISIT_SECONDS = 30.0
_FIRST_VISIT_SECONDS = 0.05
_BACKLOGS = (
    Query(kind="queue", statuses=["waiting"], waiting_for="queue"),
    Query(kind="queue", statuses=["waiting"], waiting_for="timer"),
)


async def visit_backlogs(worker: Worker) -> None:
    """Until it is cancelled. A queue is visited once, and again only after it has changed."""
    visited: dict[str, float] = {}
    await asyncio.sleep(_FIRST_VISIT_SECONDS)  # a process that is open for a moment is spared
    while not worker.stopping:
        with suppress(StoreError):  # the poller reports it
            visited = await _visit(worker, visited)
        await asyncio.sleep(VISIT_SECONDS)


async def _visit(worker: Worker, before: dict[str, float]) -> dict[str, float]:
    """Gives the time at which each queue had last changed."""
    visited: dict[str, float] = {}
    for query in _BACKLOGS:
        async for page in pages(worker, query):
            if worker.is_full:  # it would take no turn, so these are left for the next time
                return before | visited
            for queue in page:
                visited[queue.key] = queue.head.updated_at
                if before.get(queue.key) != queue.head.updated_at:
                    worker.mailed(queue.key)
    return visited
