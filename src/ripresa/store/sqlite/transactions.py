"""Write transactions that do not hold up the event loop.

Statements run on the loop: they only touch the page cache, and in a thread each one would have to
win back the interpreter lock. The parts that can be slow go to a thread: the fsync, and waiting for
another process. As long as recent commits have been fast, the fsync stays on the loop as well,
because handing it to a thread would take longer.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from ripresa.store.sqlite.schema import BUSY_SECONDS, is_busy
from ripresa.store.sqlite.wal_lock import WalLock

T = TypeVar("T")

_QUICK_COMMIT_SECONDS = 0.002
# How long the write lock is kept for a loop that does not come to use it.
_HAND_OVER_SECONDS = 0.5


class Transactions:
    def __init__(self, connection: sqlite3.Connection, wal_lock: WalLock) -> None:
        self._wal_lock = wal_lock
        self._connection = connection
        self._connection.execute("PRAGMA busy_timeout = 0")
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "ripresa-fsync")
        self._typical_commit_seconds = 0.0

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with self._lock:
            try:
                if not self._try_begin():
                    await self._begin_when_free()
                result = work(self._connection)
                if self._typical_commit_seconds < _QUICK_COMMIT_SECONDS:
                    self._commit()
                else:
                    await self._off_loop(self._commit)
                return result
            finally:
                self._end()

    @asynccontextmanager
    async def long(self) -> AsyncIterator[sqlite3.Connection]:
        """A transaction that may await. It commits unless its block raises."""
        async with self._lock:
            try:
                await self._off_loop(self._wait_to_begin)
                yield self._connection
                await self._off_loop(self._connection.commit)
            finally:
                self._end()

    async def close(self) -> None:
        async with self._lock:
            self._thread.shutdown()
            self._connection.close()

    async def _begin_when_free(self) -> None:
        """Wait in the thread for the write lock.

        If a step blocks the loop meanwhile, the thread gives the lock back, since it would shut
        every other process out. Whichever of the two takes `claim` first has the transaction.
        """
        while True:
            claim, settled = threading.Lock(), threading.Event()
            begun = self._thread.submit(self._wait_to_begin)
            kept = self._thread.submit(self._end_unless_claimed, claim, settled)
            try:
                await self._result_of(begun)
            finally:
                is_ours = claim.acquire(blocking=False)
                settled.set()
                if not is_ours:
                    kept.result()  # the thread has begun its rollback, which takes no time
            if is_ours:
                return

    def _end_unless_claimed(self, claim: threading.Lock, settled: threading.Event) -> None:
        if not settled.wait(_HAND_OVER_SECONDS) and claim.acquire(blocking=False):
            self._end()

    async def _off_loop(self, call: Callable[[], None]) -> None:
        await self._result_of(self._thread.submit(call))

    async def _result_of(self, future: Future[None]) -> None:
        try:
            await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():
                future.exception()  # the thread must be done with the connection before a rollback
            raise

    def _end(self) -> None:
        self._wal_lock.release()
        if self._connection.in_transaction:
            self._connection.rollback()

    def _try_begin(self) -> bool:
        try:
            self._connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if is_busy(error):
                return False
            raise
        if self._wal_lock.try_acquire():
            return True
        self._connection.rollback()
        return False

    def _wait_to_begin(self) -> None:
        # SQLite's own waiting backs off to 100 ms, which lets a busy process starve the others.
        deadline = time.monotonic() + BUSY_SECONDS
        while not self._try_begin():
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has kept it locked for {BUSY_SECONDS:g} s")
            time.sleep(0.0005)

    def _commit(self) -> None:
        began = time.perf_counter()
        self._connection.commit()
        self._wal_lock.release()  # here already, since the loop may be slow to resume `run`
        took = time.perf_counter() - began
        self._typical_commit_seconds += (took - self._typical_commit_seconds) / 8
