"""Reads a range of the database forwards, and skips ahead without reading all that lies between."""

from collections import deque

from ripresa.store.s3.database import Database, Snapshot


class Cursor:
    def __init__(self, database: Database, end: bytes, at_once: int, of: Snapshot) -> None:
        self._database, self._end, self._at_once, self._of = database, end, at_once, of
        self._page: deque[tuple[bytes, bytes]] = deque()
        self._has_more = True

    async def seek(self, start: bytes) -> tuple[bytes, bytes] | None:
        """The first row at or after `start`, which must not come before an earlier `start`."""
        page = self._page
        while page and page[0][0] < start:
            page.popleft()
        if not page and self._has_more:
            page += await self._database.page(start, self._end, self._at_once, self._of)
            self._has_more = len(page) == self._at_once
        return page[0] if page else None
