"""Wraps SlateDB, an ordered key-value store. It checks the lease, and raises only `StoreError`."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TypeAlias

from slatedb import uniffi as slate

from ripresa.protocol.errors import Fenced, StoreError
from ripresa.store.s3.binding import copy_bytes_at_once
from ripresa.store.s3.bucket import Bucket
from ripresa.store.s3.layout import past
from ripresa.store.s3.lease import DATABASE, MOST_AHEAD_SECONDS, Lease

copy_bytes_at_once()

log = logging.getLogger("ripresa")

Changes: TypeAlias = Mapping[bytes, bytes | None]  # None deletes
Snapshot: TypeAlias = slate.DbSnapshot

PATIENCE_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_OPEN_SECONDS = 300.0
_READS_AT_ONCE = 64
_WRITES_WORTH_A_TABLE = 64
_TABLE_BYTES = 16 << 20
_ROW_BYTES = 32  # about what a row takes in a table, beside its key and its value
_CACHE_BYTES = 64 << 20  # for blocks, and again for indexes and filters

# Every write includes this key, so its timestamp is the time of the last write.
_STAMP = b"\0"
_SETTINGS = {
    "flush_interval": None,  # every write is flushed at once
    "l0_sst_size_bytes": _TABLE_BYTES,
    "max_unflushed_bytes": 256 << 20,
    "l0_max_ssts": 16,
    "l0_max_ssts_per_key": 16,
    # Creating an instance looks up a missing key, so give even small tables a Bloom filter.
    "min_filter_keys": 1,
    "compactor_options.worker.min_filter_keys": 1,
    "compactor_options.worker.max_sst_size": 64 << 20,
    "compactor_options.worker.max_subcompactions": 1,
    "compactor_options.scheduler_options.max_compaction_sources": "16",
}
_SCAN = slate.ScanOptions(
    durability_filter=slate.DurabilityLevel.MEMORY,
    dirty=False,
    read_ahead_bytes=256 << 10,
    cache_blocks=True,
    max_fetch_tasks=1,
)


def patience_for(size: int) -> float:
    """The timeout in seconds for a request that moves `size` bytes."""
    return PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


class Database:
    """An open SlateDB database. A read may see a write that is not durable yet."""

    def __init__(self, bucket: Bucket, lease: Lease, on_end: Callable[[StoreError], None]) -> None:
        self.bucket = bucket
        self._lease = lease
        self._on_end = on_end
        self._ended: StoreError | None = None
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._opened_at = 0
        self._unsettled = 0  # bytes that `write_much` has written since it last waited for a table
        self._db: slate.Db

    async def open(self) -> None:
        try:
            await self._lease.take(self._end)
            await self._build()
        except BaseException:
            await self._lease.release()
            raise
        self._lease.note_database()
        self._opened_at = self._db.status().durable_seq

    async def catch_up_with_the_clock(self) -> None:
        """Wait until the clock passes the last write's time, as SlateDB refuses an earlier one."""
        async with self._answering():
            stamp = await self._db.get_key_value(_STAMP)
        ahead = stamp.create_ts / 1000 - time.time() if stamp else 0
        if ahead > 2 * MOST_AHEAD_SECONDS:
            raise StoreError(
                f"the store {self.bucket.url} was last written at a time that is {ahead:.0f} s"
                " ahead of this machine's clock: correct the clock, or wait that long"
            )
        if ahead > 1:
            log.warning("waiting %.0f s for this clock to reach the store's last write", ahead)
        await asyncio.sleep(ahead)

    async def close(self, *, flush: bool = True) -> None:
        self._end(StoreError(f"the store {self.bucket.url} is closed"))
        if not (flush and self._lease.is_sure and await self._shut_down(flush=True)):
            await self._shut_down(flush=False)
        await self._lease.release()

    async def check(self) -> None:
        """Raise an error unless the store is open and this process still has the lease."""
        if self._ended is not None:
            raise type(self._ended)(*self._ended.args)
        if not self._lease.is_sure:
            await self._lease.confirm()

    def has_failed(self) -> bool:
        """Whether SlateDB has stopped by itself, and needs `mend`."""
        reason = self._db.status().close_reason
        if reason == slate.CloseReason.FENCED:
            self._end(self._fenced())
        return reason is not None and self._ended is None

    async def mend(self) -> None:
        if self.has_failed():
            await self._shut_down(flush=False)
            await self._build()

    async def get(self, key: bytes, size: int = 0) -> bytes | None:
        async with self._reads:
            await self.check()
            async with self._answering(patience_for(size)):
                value: bytes | None = await self._db.get(key)
                return value

    async def snapshot(self) -> Snapshot:
        async with self._answering():
            return await self._db.snapshot()

    async def scan(
        self, start: bytes, end: bytes, at_once: int, size: int = 0, of: Snapshot | None = None
    ) -> AsyncGenerator[tuple[bytes, bytes], None]:
        """Yield the rows from `start` up to `end`. `at_once` rows have at most `size` bytes."""
        if start >= end:
            return
        keys = slate.KeyRange(start=start, start_inclusive=True, end=end, end_inclusive=False)
        async with self._answering(patience_for(size)):
            cursor = await (of or self._db).scan_with_options(keys, _SCAN)
        while True:
            async with self._answering(patience_for(size)):
                rows = await cursor.next_batch(at_once)
            for row in rows:
                yield row.key, row.value
            if len(rows) < at_once:
                return

    async def page(
        self, start: bytes, end: bytes, limit: int, of: Snapshot | None = None
    ) -> list[tuple[bytes, bytes]]:
        """The first `limit` rows from `start` up to `end`."""
        rows = []
        async with aclosing(self.scan(start, end, limit, of=of)) as scan:
            async for row in scan:
                rows.append(row)
                if len(rows) == limit:
                    break
        return rows

    async def pages(
        self, table: bytes, at_once: int, of: Snapshot | None = None
    ) -> AsyncIterator[list[tuple[bytes, bytes]]]:
        """Yield a whole table, for a reader that may be slow.

        Each page is a new scan, because a scan that stays open can outlive the objects it reads.
        """
        start = table
        while rows := await self.page(start, past(table), at_once, of):
            yield rows
            start = rows[-1][0] + b"\0"

    async def write_much(self, changes: Changes) -> None:
        """Write one of many large batches, at a pace that keeps them from piling up in memory."""
        async with self._answering(_OPEN_SECONDS):
            await self.write(changes)
            self._unsettled += sum(len(k) + len(v or b"") + _ROW_BYTES for k, v in changes.items())
            if self._unsettled >= _TABLE_BYTES:
                self._unsettled = 0
                table = slate.FlushOptions(flush_type=slate.FlushType.MEM_TABLE)
                await self._db.flush_with_options(table)

    async def write(self, changes: Changes) -> None:
        """Return once the changes are durable. After a failure, writing them again is safe."""
        await self.check()
        await self.mend()
        batch = slate.WriteBatch()
        batch.put(_STAMP, b"")
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        async with self._answering(None):  # SlateDB itself tries for as long as an outage lasts
            written = await self._db.write(batch)
            await self._db.flush()
            await written.await_durable()

    async def _build(self) -> None:
        settings = slate.Settings.default()
        for name, value in _SETTINGS.items():
            settings.set(name, json.dumps(value))
        caches = [
            slate.DbCache.new_foyer_cache(slate.FoyerCacheOptions(max_capacity=size, shards=1))
            for size in (_CACHE_BYTES, _CACHE_BYTES)
        ]
        async with self._answering(_OPEN_SECONDS):
            path = f"{self.bucket.prefix}/{DATABASE}".lstrip("/")
            builder = slate.DbBuilder(path, self.bucket.for_slatedb())
            builder.with_settings(settings)
            builder.with_db_cache(slate.DbCache.new_split_cache(*caches), 0)
            building = asyncio.ensure_future(builder.build())
            try:
                # SlateDB retries for ever. If the lease were lost meanwhile, its success would
                # fence the process that has taken over, so keep checking the lease.
                while not building.done():
                    await self.check()
                    await asyncio.wait([building], timeout=0.25)
            finally:
                building.cancel()
            self._db = building.result()

    async def _shut_down(self, *, flush: bool) -> bool:
        with suppress(StoreError):
            async with self._answering():
                kind = await self._choose_flush() if flush else None
                await self._db.shutdown_with_options(slate.CloseOptions(flush_type=kind))
                return True
        return False

    async def _choose_flush(self) -> slate.FlushType:
        """Decide whether closing writes the memtable out as a table, or only flushes the WAL.

        Both are durable, but a table saves the next process from replaying the WAL. If every
        short-lived process left a table, though, later ones would have to wait for compaction.
        """
        written = await self._db.put(_STAMP, b"")  # counts this opening, which adds to the WAL
        first, last = (n // _WRITES_WORTH_A_TABLE for n in (self._opened_at, written.seqnum()))
        return slate.FlushType.MEM_TABLE if first < last else slate.FlushType.WAL

    @asynccontextmanager
    async def _answering(self, seconds: float | None = PATIENCE_SECONDS) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise self.bucket.unreachable() from None
        except slate.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: slate.Error) -> StoreError:
        if isinstance(error, slate.Error.Closed) and error.reason == slate.CloseReason.FENCED:
            self._end(self._fenced())
        if self._ended is not None:
            return type(self._ended)(*self._ended.args)
        if isinstance(error, slate.Error.Unavailable | slate.Error.Closed):
            return self.bucket.explain(error)
        said = error.message.partition("<")[0]  # without the body of an S3 error
        hint = " (restore it from a backup)" if isinstance(error, slate.Error.Data) else ""
        return StoreError(f"cannot use the store {self.bucket.url}: {said}{hint}")

    def _fenced(self) -> Fenced:
        return Fenced(f"another process has taken over the store {self.bucket.url}")

    def _end(self, error: StoreError) -> None:
        if self._ended is None:
            self._ended = error
            self._on_end(error)
