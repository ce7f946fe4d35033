"""Going through all the instances that a query finds."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from ripresa.protocol.instances import Kind
from ripresa.store.contract import Query, StoredInstance
from ripresa.worker.worker import Worker

PAGE = 1000


async def pages(worker: Worker, query: Query) -> AsyncIterator[list[StoredInstance]]:
    query = replace(query, limit=PAGE)
    while page := await worker.store.search(query, worker.clock()):
        yield page
        query = replace(query, after=(page[-1].head.created_at, page[-1].key))
        await asyncio.sleep(0)


async def everything(worker: Worker, kind: Kind) -> list[StoredInstance]:
    """All the instances of a kind that has few, in the order of their keys."""
    found = [each async for page in pages(worker, Query(kind=kind)) for each in page]
    return sorted(found, key=lambda each: each.key)
