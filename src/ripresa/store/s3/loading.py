"""Fills an empty store from a dump, whole or not at all, however many writes that takes.

The first write sets a mark and the last one removes it. While the mark is set, all that the store
holds belongs to an unfinished load. Whoever finds the mark deletes everything, and then the mark,
before anything is read. That is this process if the load failed, or the next if this one died.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable
from contextlib import suppress

from ripresa.protocol.errors import Refused, StoreError
from ripresa.protocol.instances import kind_of
from ripresa.store.contract import ABSENT, Commit, Dumped, DumpedEntry, DumpedInstance
from ripresa.store.s3 import layout
from ripresa.store.s3.batch import Batch
from ripresa.store.s3.database import Database
from ripresa.store.s3.layout import Record, RowRange, encode
from ripresa.store.s3.writer import Writer

_ITEMS_AT_ONCE = 4000
_BYTES_AT_ONCE = 4 << 20

_TABLES = (layout.RECORDS, layout.INBOXES, layout.ROWS, layout.TRASH, layout.TIMERS, layout.LISTING)


class Loader:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer
        self._busy = asyncio.Lock()
        self.is_unfinished = False

    async def load(self, items: AsyncIterable[Dumped]) -> None:
        async with self._busy, self._writer.paused():
            await self._check_empty()
            self.is_unfinished = True
            try:
                await self._database.write_much({layout.LOADING: encode(0)})
                await self._fill(items)
                await self._database.write_much({layout.LOADING: None})
                await self._writer.read_state()
                await self._database.check()  # acknowledge only if the lease was still ours
                self.is_unfinished = False
            except Exception:
                # If this fails too, or after a cancellation, the next use of the store undoes it.
                with suppress(StoreError):
                    await self._undo()
                raise

    async def undo_if_unfinished(self) -> None:
        """Undo a load that an earlier process left unfinished."""
        if await self._database.get(layout.LOADING) is not None:
            await self._undo()

    async def recover(self) -> None:
        """Undo a load of this process that has failed. Raise an error if it is still going on."""
        if self._busy.locked():
            raise StoreError(f"the store {self._database.bucket.url} is being loaded")
        async with self._busy, self._writer.paused():
            await self._undo()

    async def _check_empty(self) -> None:
        has_mail = any(kind_of(key) != "worker" for key in self._writer.inboxes)
        if has_mail or await self._database.page(layout.RECORDS, layout.past(layout.RECORDS), 1):
            raise Refused(f"the store {self._database.bucket.url} is not empty")

    async def _fill(self, items: AsyncIterable[Dumped]) -> None:
        filling = _Filling(self._writer.position)
        async for item in items:
            filling.add(item)
            if filling.is_full:
                await self._database.write_much(filling.take_changes())
        await self._database.write_much(filling.take_changes())

    async def _undo(self) -> None:
        database = self._database
        mark = await database.get(layout.LOADING) or encode(0)
        # The mark is written again, because the write that removes it may have begun.
        await database.write_much({layout.LOADING: mark})
        largest = layout.decode(mark, int, "the mark of an unfinished load")
        # A scan cannot leave out the values, so large rows are read a few at a time.
        at_once = max(1, min(_ITEMS_AT_ONCE, _BYTES_AT_ONCE // (largest + 1)))
        doomed: dict[bytes, None] = {}
        for table in _TABLES:
            async for rows in database.pages(table, at_once):
                doomed.update(dict.fromkeys(key for key, _ in rows))
                if len(doomed) >= _ITEMS_AT_ONCE:
                    await database.write_much(doomed)
                    doomed = {}
        await database.write_much({**doomed, layout.LOADING: None})
        await self._writer.read_state()
        self.is_unfinished = False


class _Filling:
    """Turns items into writes by committing and posting them, so they are indexed as usual."""

    def __init__(self, position: int) -> None:
        # The state after the writes so far, for the keys that later items can add to.
        self._records: dict[str, Record | None] = defaultdict(lambda: None)
        self._inboxes: dict[str, RowRange] = {}
        self._batch = Batch(self._records, self._inboxes, position)
        self._instance: Commit | None = None  # the latest, with the entries not yet in the batch
        self._entries: list[bytes] = []
        self._count = self._size = self._largest = 0

    @property
    def is_full(self) -> bool:
        return self._count >= _ITEMS_AT_ONCE or self._size >= _BYTES_AT_ONCE

    def add(self, item: Dumped) -> None:
        if isinstance(item, DumpedInstance):
            self._commit()
            wake_at = 0.0 if item.held else item.wake_at
            self._instance = Commit(item.key, ABSENT, item.version, item.head, wake_at=wake_at)
        elif not isinstance(item, DumpedEntry):
            if kind_of(item.key) != "worker":
                self._batch.post(item.key, [item.data])
        elif self._instance is not None and self._instance.key == item.key:
            self._entries.append(item.data)
        else:
            raise Refused(f"the dump has an entry of {item.key} that does not follow its instance")
        size = len(encode(item.head) if isinstance(item, DumpedInstance) else item.data)
        self._count, self._size = self._count + 1, self._size + size
        self._largest = max(self._largest, size)

    def take_changes(self) -> dict[bytes, bytes | None]:
        self._commit()
        batch = self._batch
        changes = batch.finish([])
        changes[layout.LOADING] = encode(self._largest)
        self._inboxes.update({key: inbox for key, inbox in batch.inboxes.items() if inbox})
        self._records.clear()
        if self._instance is not None:
            self._records[self._instance.key] = batch.records[self._instance.key]
        self._batch = Batch(self._records, self._inboxes, batch.position)
        self._count = self._size = 0
        return changes

    def _commit(self) -> None:
        if (commit := self._instance) is not None:
            commit.entries, self._entries = self._entries, []
            if not self._batch.commit(commit):
                raise Refused(f"the dump has {commit.key} twice")
            commit.expected = commit.version
