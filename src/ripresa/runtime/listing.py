"""Going through all the instances that a query finds."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from ripresa.protocol.instances import Kind
from ripresa.store.contract import Query, StoredInstance
from ripresa.worker.worker import Worker

PAGE = 1000


async def pages(
    worker: Worker, query: Query, first: int = PAGE
) -> AsyncGenerator[list[StoredInstance], None]:
    """`first` is the size of the first page, for a caller that is likely to need no more."""
    query = replace(query, limit=first)
    while page := await worker.store.search(query, worker.clock()):
        yield page
        if len(page) < query.limit:
            return
        query = replace(query, after=(page[-1].head.created_at, page[-1].key), limit=PAGE)
        await asyncio.sleep(0)


async def everything(worker: Worker, kind: Kind) -> list[StoredInstance]:
    """All the instances of a kind that has few, in the order of their keys."""
    found = [each async for page in pages(worker, Query(kind=kind)) for each in page]
    return sorted(found, key=lambda each: each.key)
