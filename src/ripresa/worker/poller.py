"""The poller renews the worker's lease, and finds what other processes have left in the store."""

import asyncio
import logging
from contextlib import suppress

from msgspec import Struct

from ripresa.protocol.errors import Fenced, StoreError, Unreachable
from ripresa.protocol.messages import Reply, decode_message
from ripresa.store.contract import ABSENT, LEASE_SECONDS, Commit, News, Store
from ripresa.worker.clients import Clients
from ripresa.worker.commits import GroupCommit
from ripresa.worker.intake import Intake, ScopedIntake
from ripresa.worker.origin import OriginWatch
from ripresa.worker.registry import Registry
from ripresa.worker.scope import Scopes
from ripresa.worker.state import WorkerState
from ripresa.worker.watching import Watching

log = logging.getLogger("ripresa")

# A caller that waits for a run gets an error once the store has been unreachable for this long.
# The worker itself never stops trying.
OUTAGE_SECONDS = 60.0
_RENEW_SECONDS = LEASE_SECONDS / 6
_NO_NEWS = News((), has_work=False)


class Poller(Struct, frozen=True):
    state: WorkerState
    store: Store
    commits: GroupCommit
    registry: Registry
    clients: Clients
    scopes: Scopes
    origin: OriginWatch
    intake: Intake | ScopedIntake

    async def run(self) -> None:
        """Poll until cancelled. Raises `Fenced` if the store will never work again."""
        watching = Watching(self.state, self.store, self.registry, self.clients)
        reading = self.state.spawn(watching.run())
        try:
            await self._poll(watching)
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    async def _poll(self, watching: Watching) -> None:
        store, clock, loop = self.store, self.state.clock, self.state.loop
        renew_at = clock() + _RENEW_SECONDS
        last_error, worked_at = "", loop.time()
        while True:
            pause = None
            self.registry.retire_idle()
            try:
                # The lease is also renewed if the clock has jumped back.
                if not renew_at - LEASE_SECONDS < clock() < renew_at:
                    await store.renew(self.state.id, clock())
                    await self.origin.refresh()
                    renew_at = clock() + _RENEW_SECONDS
                    await self.scopes.driven.forget_idle(store, clock(), self.registry.actors)
                elif self.origin.is_stale:
                    await self.origin.follow_fair_by()
                await self._visit()
                pause = await self.intake.claim()
                await self._collect_replies()
                last_error, worked_at = "", loop.time()
            except Fenced:
                raise
            except StoreError as error:
                patience = OUTAGE_SECONDS if isinstance(error, Unreachable) else 0
                if str(error) != last_error:
                    log.warning("cannot look for work: %s", error)
                if last_error and loop.time() >= worked_at + patience:
                    self.clients.fail_all(error)
                last_error = str(error)
            if pause is None:
                await self._wait_for_work(watching)
            else:
                await self._pause(watching, pause)

    async def _wait_for_work(self, watching: Watching) -> None:
        """News that only concerns the watched instances does not cost a claim."""
        while True:
            news = await self._next_news(watching)
            if news is None or news.has_work or self.origin.is_stale:
                return

    async def _pause(self, watching: Watching, seconds: float) -> None:
        """A worker with a backlog may never wait for work, and its callers still need the news."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await self._next_news(watching)
        watching.take(_NO_NEWS)

    async def _next_news(self, watching: Watching) -> News | None:
        news = await self.store.wait_for_news()
        watching.take(news)
        self.origin.take(news)
        return news

    async def _visit(self) -> None:
        """Give a turn to each instance that is new in a scope, to learn what it waits for."""
        for scope in self.scopes.all.copy():
            for key in await scope.to_visit(self.store, self.state.clock()):
                self.registry.mailed(key)

    async def _collect_replies(self) -> None:
        """Pass on the replies that other workers have put in this worker's own inbox."""
        clients, key = self.clients, self.clients.key
        if clients.asked and (rows := (await self.store.inbox(key)).rows):
            for _, data in rows:
                if isinstance(reply := decode_message(data, key), Reply):
                    clients.answer(reply)
            consumed = [id for id, _ in rows]
            await self.commits.submit(Commit(key, ABSENT, ABSENT, None, consumed=consumed))
