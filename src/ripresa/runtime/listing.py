"""Going through all the instances that a query finds."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from ripresa.store.contract import Query, StoredInstance
from ripresa.worker.worker import Worker

PAGE = 1000


async def pages(worker: Worker, query: Query) -> AsyncIterator[list[StoredInstance]]:
    query = replace(query, limit=PAGE)
    while page := await worker.store.search(query, worker.clock()):
        yield page
        query = replace(query, after=(page[-1].head.created_at, page[-1].key))
        await asyncio.sleep(0)
