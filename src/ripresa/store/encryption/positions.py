"""Keeps the positions in a log the same for its readers when the log is encrypted again.

The store gives rewritten entries new and higher positions, so a reader that follows the log would
get them all a second time. Each such entry therefore carries the position that it had before, and
that is the one shown. No entry is shown at a position above its stored one.
"""

from typing import TypeVar

from ripresa.store.contract import Page, Store
from ripresa.store.encryption.records import Records

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 10_000


class LogReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        # These only save reads. The first has the stored position for the shown one at which a
        # page ended, and the second has the stored and the shown position of a log's first entry.
        self._page_ends: dict[tuple[str, int], int] = {}
        self._starts: dict[str, tuple[int, int]] = {}

    async def read(self, records: Records, key: str, after: int) -> Page:
        stored_key, stored_after = records.names.hide(key), self._page_ends.get((key, after), after)
        while True:
            page = await self._store.read(stored_key, stored_after)
            rows = [records.decrypt_entry(key, *row) for row in page.rows]
            if not rows:
                return page
            if not stored_after:
                _remember(self._starts, key, (page.rows[0][0], rows[0][0]))
            stored_after, shown = page.rows[-1][0], rows[-1][0]
            if shown != stored_after:
                _remember(self._page_ends, (key, shown), stored_after)
            else:
                self._page_ends.pop((key, shown), None)
            if shown > after or not page.more:
                return Page([row for row in rows if row[0] > after], page.more)

    async def start(self, records: Records, key: str) -> int | None:
        stored = await self._store.log_start(records.names.hide(key))
        if stored is None:
            return None
        if (known := self._starts.get(key)) and known[0] == stored:
            return known[1]
        rows = (await self.read(records, key, 0)).rows
        return rows[0][0] if rows else None


def _remember(cache: dict[K, V], key: K, value: V) -> None:
    if len(cache) >= _REMEMBERED:
        cache.clear()
    cache[key] = value
