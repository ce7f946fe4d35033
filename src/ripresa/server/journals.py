"""Reading a run's journal, for the routes that need more of it than a report has."""

import asyncio
from collections.abc import AsyncIterator

from ripresa.client.client import Client
from ripresa.client.run import Journal
from ripresa.protocol.journal import Entry, Started


async def entries(client: Client, id: str, after: int = 0) -> AsyncIterator[tuple[int, Entry]]:
    """Each entry past a position, with its own position. A run that does not exist has none."""
    while True:
        page = await client.send(Journal(after), id)
        for position, entry in zip(page.positions, page.entries, strict=True):
            yield position, entry
        if not page.more:
            return
        after = page.next
        await asyncio.sleep(0)  # A long journal must not hold up other requests.


async def beginning_of(client: Client, id: str) -> Started | None:
    """The record that opens a run's journal, which has its owner and its policies."""
    page = await client.send(Journal(limit=1), id)
    first = page.entries[0].records[0] if page.entries else None
    return first if isinstance(first, Started) else None
