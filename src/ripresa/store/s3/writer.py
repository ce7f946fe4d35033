"""The one task that writes. All the commits that are waiting for it go into one S3 object.

Readers see a write only once it is durable. A write is retried until it succeeds, even after its
callers have timed out. An abandoned write could still land at any time, and the state in memory
would then be wrong.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ripresa.protocol.errors import StoreError
from ripresa.store.contract import Commit
from ripresa.store.s3 import layout
from ripresa.store.s3.agenda import Agenda
from ripresa.store.s3.batch import Batch
from ripresa.store.s3.database import PATIENCE_SECONDS, Changes, Database, patience_for
from ripresa.store.s3.layout import RowRange
from ripresa.store.s3.records import Records

_BATCH_BYTES = 32 << 20
_RETRY_SECONDS = 0.5
_ROWS_AT_ONCE = 1000


@dataclass(slots=True)
class _Job:
    commits: Sequence[Commit]
    posts: Sequence[tuple[str, Sequence[bytes]]]
    size: int
    answer: asyncio.Future[list[bool]]


class Writer:
    def __init__(self, database: Database, records: Records, agenda: Agenda) -> None:
        self._database, self._records, self._agenda = database, records, agenda
        self.position = 1
        self._trash: list[RowRange] = []
        self._waiting: list[_Job] = []
        self._writing: list[_Job] = []
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self.inboxes = agenda.inboxes
        # Set while a write that was reported as failed may yet apply. Nothing may be read then.
        self.doubt: StoreError | None = None

    async def read_state(self) -> None:
        """Read what is kept in memory, on opening or after the database was written directly."""
        if counter := await self._database.get(layout.COUNTER):
            self.position = layout.decode(counter, int, "the store's counter")
        inboxes = {key.decode(): span async for key, span in self._ranges(layout.INBOXES)}
        self._records.clear()
        self._agenda.start_over(inboxes)
        self._trash = [span async for _, span in self._ranges(layout.TRASH)]
        if self._trash:
            self._start()

    async def submit(
        self, commits: Sequence[Commit], posts: Sequence[tuple[str, Sequence[bytes]]] = ()
    ) -> list[bool]:
        size = sum(len(message) for _, messages in posts for message in messages)
        for commit in commits:
            size += sum(map(len, commit.entries)) + sum(len(sent) for _, sent in commit.sends)
        loop = asyncio.get_running_loop()
        job = _Job(commits, posts, size, loop.create_future())
        self._waiting.append(job)
        self._start()
        ahead = sum(each.size for each in self._writing)
        timer = loop.call_later(patience_for(ahead + size), self._time_out)
        try:
            return await job.answer
        finally:
            timer.cancel()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Hold back writes, so that inside the block the database has only what is durable."""
        try:
            async with asyncio.timeout(patience_for(sum(job.size for job in self._writing))):
                await self._lock.acquire()
        except TimeoutError:
            raise self._database.bucket.unreachable() from None
        try:
            yield
        finally:
            self._lock.release()

    async def drain(self) -> None:
        if self._task is not None and self.doubt is None:
            await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)

    def end(self, error: StoreError) -> None:
        _fail([*self._writing, *self._waiting], error)
        if self._task is not None:
            self._task.cancel()

    def _start(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    def _time_out(self) -> None:
        self._give_up(self._database.bucket.unreachable())

    def _give_up(self, error: StoreError) -> None:
        if self._writing:
            self.doubt = error
        _fail([*self._writing, *self._waiting], error)

    async def _run(self) -> None:
        try:
            while self._waiting or self._trash:
                async with self._lock:
                    jobs = self._writing = self._take_jobs()
                    try:
                        await self._write(jobs)
                    except Exception as error:
                        _fail(jobs, error)
                    finally:
                        self._records.release()
                        self._writing, self.doubt = [], None
        finally:
            self._task = None

    def _take_jobs(self) -> list[_Job]:
        count = size = 0
        while count < len(self._waiting) and size < _BATCH_BYTES:
            size += self._waiting[count].size
            count += 1
        jobs, self._waiting = self._waiting[:count], self._waiting[count:]
        return [job for job in jobs if not job.answer.done()]

    async def _write(self, jobs: list[_Job]) -> None:
        keys = {commit.key for job in jobs for commit in job.commits}
        before = await self._records.hold(keys)
        batch, outcomes = Batch(before, self.inboxes, self.position), []
        for job in jobs:
            outcomes.append([batch.commit(commit) for commit in job.commits])
            for key, messages in job.posts:
                batch.post(key, messages)
        if changes := batch.finish(self._trash):
            await self._persist(changes)
            self._publish(batch, changes)
            await self._database.check()  # acknowledge only if the lease was still ours
        for job, applied in zip(jobs, outcomes, strict=True):
            if not job.answer.done():
                job.answer.set_result(applied)

    async def _persist(self, changes: Changes) -> None:
        while True:
            try:
                return await self._database.write(changes)
            except StoreError as error:
                self.doubt = error
                self._give_up(error)
            await asyncio.sleep(_RETRY_SECONDS)

    def _publish(self, batch: Batch, changes: Changes) -> None:
        self.position = batch.position
        self._records.release()
        for key, record in batch.records.items():
            self._records.keep(key, record, len(changes[layout.RECORDS + layout.text(key)] or b""))
            self._agenda.note_commit(key, record, batch.holders[key])
        for key, inbox in batch.inboxes.items():
            self._agenda.note_inbox(key, inbox)

    async def _ranges(self, table: bytes) -> AsyncIterator[tuple[bytes, RowRange]]:
        async for key, value in self._database.scan(table, layout.past(table), _ROWS_AT_ONCE):
            yield key[1:], layout.decode(value, RowRange, "an index of the store")


def _fail(jobs: Sequence[_Job], error: Exception) -> None:
    for job in jobs:
        if not job.answer.done():
            job.answer.set_exception(error)
