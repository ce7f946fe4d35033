"""Two workers on one store, where one acts in the middle of the other's turn."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from ripresa import App, Refused
from ripresa.guests.pool import GuestPool
from ripresa.protocol.limits import DEFAULT_LIMITS
from ripresa.protocol.messages import (
    Acquire,
    Answer,
    Quota,
    Release,
    Upgrade,
    Use,
    Visit,
    encode_message,
)
from ripresa.runtime.asking import ask
from ripresa.store.sqlite import SqliteStore
from ripresa.worker.worker import Settings, Worker

QUEUE = "queue/capability/work"


@asynccontextmanager
async def idle_worker(world, **settings):
    """It does not poll, and so takes only the turns that it is asked for."""
    store = SqliteStore(world.store)
    worker = Worker(store, GuestPool(DEFAULT_LIMITS), Settings(**settings))
    try:
        yield worker
    finally:
        await worker.abort()
        await store.close()


async def tell(worker, message):
    await worker.store.post(QUEUE, [encode_message(message)])
    worker.mailed(QUEUE)
    await worker.ask(QUEUE, Visit())


def test_an_instance_that_comes_and_goes_during_a_load_stays_gone(world):
    async def main():
        async with idle_worker(world) as slow, idle_worker(world) as other:
            read = slow.store.read

            async def read_while_it_exists(key, after):
                await other.ask(QUEUE, Acquire("holder"))
                page = await read(key, after)
                await tell(other, Release("holder"))
                return page

            slow.store.read = read_while_it_exists
            await slow.ask(QUEUE, Visit())
            assert await other.store.get([QUEUE], 0) == []

    asyncio.run(main())


def test_a_slow_read_does_not_shorten_the_period_of_a_rate(world):
    now = 1000.0
    app = App()  # a queue follows the limit that the app of its worker declares
    app.capability("work", rate=(1, 60))(lambda: None)

    async def main():
        async with idle_worker(world, handlers=app.handlers, clock=lambda: now) as worker:
            await worker.ask(QUEUE, Acquire("holder", Quota(rate=1, period_seconds=60)))
            inbox = worker.store.inbox

            async def slow_inbox(key):
                nonlocal now
                now = 1050.0
                return await inbox(key)

            worker.store.inbox = slow_inbox
            await tell(worker, Use("holder"))

    asyncio.run(main())
    assert world.sql("SELECT wake_at FROM instances") == [(1110.0,)]


def test_an_upgrade_starts_over_if_another_worker_has_moved_the_run(world, monkeypatch):
    monkeypatch.setattr("ripresa.worker.registry.LINGER_SECONDS", 60)
    body = 'ctx.wait_approval(); ctx.wait_signal("end")'

    async def main():
        async with world.open(serve=False) as stale, world.open(serve=False) as other:
            run = await stale.start(world.program("python", body), id="r")
            await run.drive()
            newer = await other.publish(world.program("python", body, top="# newer"))
            await (await other.get("r")).approve(by="first")
            # In one turn, so that its records and the stored ones both settle the approval.
            messages = Answer(True, "second", ""), Upgrade(newer.source)
            answer, upgrade = (asyncio.create_task(ask(stale.worker, "run/r", x)) for x in messages)
            await upgrade
            with pytest.raises(Refused, match="not waiting for an approval"):
                await answer
            assert (await run.source()).digest() == newer.source

    asyncio.run(main())
