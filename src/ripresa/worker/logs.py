"""Reading an instance's log out of a store."""

import asyncio
from collections.abc import AsyncIterator

from ripresa.protocol.journal import Entry, decode_entry
from ripresa.store.contract import Store


async def entries(store: Store, key: str, after: int = 0) -> AsyncIterator[tuple[int, Entry]]:
    """Each entry past a position, with its own. Other work goes on between the pages."""
    while True:
        page = await store.read(key, after)
        for after, data in page.rows:
            yield after, decode_entry(data, key)
        if not page.more:
            return
        await asyncio.sleep(0)


async def whole(store: Store, key: str) -> list[Entry]:
    """The log as it was at one moment, even if a snapshot replaces it between two pages."""
    while True:
        found = [each async for each in entries(store, key)]
        if len(found) < 2 or await store.log_start(key) == found[0][0]:
            return [entry for _, entry in found]
