"""Reads the durable records of instances, and caches the most recently used."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Mapping

from ripresa.store.s3 import layout
from ripresa.store.s3.database import Database
from ripresa.store.s3.layout import Record

_CACHE_BYTES = 32 << 20
_BYTES_BESIDE_EACH = 600


class Records:
    """Each record is loaded by a single task, and the writer waits for that task too.

    So a load never overlaps a write of the same record, and never caches what is not durable.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: OrderedDict[str, tuple[Record | None, int]] = OrderedDict()
        self._size = 0
        self._loading: dict[str, asyncio.Task[Record | None]] = {}
        self._held: Mapping[str, Record | None] = {}

    async def get(self, keys: Collection[str]) -> dict[str, Record | None]:
        found: dict[str, Record | None] = {}
        loads = {}
        for key in keys:
            if key in self._cache:
                self._cache.move_to_end(key)
                found[key] = self._cache[key][0]
            elif key in self._held:
                found[key] = self._held[key]
            else:
                if key not in self._loading:
                    self._loading[key] = asyncio.create_task(self._load(key))
                loads[key] = self._loading[key]
        if loads:
            loaded = await asyncio.shield(asyncio.gather(*loads.values()))
            found.update(zip(loads, loaded, strict=True))
            found.update({key: self._cache[key][0] for key in found if key in self._cache})
        return found

    def cached(self, keys: Collection[str]) -> dict[str, Record | None]:
        """Like `get`, but leaves out the keys whose records would have to be read."""
        return {key: self._cache[key][0] for key in keys if key in self._cache}

    async def hold(self, keys: Collection[str]) -> Mapping[str, Record | None]:
        """Pin these records until `release`, so that readers do not see the write under way."""
        self._held = await self.get(keys)
        if loads := [self._loading[key] for key in keys if key in self._loading]:
            await asyncio.wait(loads)
        return self._held

    def release(self) -> None:
        self._held = {}

    def clear(self) -> None:
        self._cache.clear()
        self._size = 0

    def keep(self, key: str, record: Record | None, size: int) -> None:
        size += _BYTES_BESIDE_EACH
        self._size += size - self._cache.pop(key, (None, 0))[1]
        self._cache[key] = record, size
        while self._size > _CACHE_BYTES:
            self._size -= self._cache.popitem(last=False)[1][1]

    async def _load(self, key: str) -> Record | None:
        try:
            data = await self._database.get(layout.RECORDS + layout.text(key))
        finally:
            del self._loading[key]
        record = None if data is None else layout.decode(data, Record, f"the head of {key}")
        self.keep(key, record, len(data or b""))
        return record
