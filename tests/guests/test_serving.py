"""Feeds go in and reactions come out, at any size."""

import asyncio

import pytest
from support.guest_pool import Driver, artifact, begin, fake_pool, on_loop, then

from ripresa.guests.pool import Evicted
from ripresa.protocol.errors import SandboxError
from ripresa.protocol.hostapi import Feed, Note, Reaction, Return
from ripresa.protocol.limits import MIB


@on_loop
async def test_each_of_many_runs_gets_its_own_answers():
    async def converse(pool, run):
        driver = Driver(pool)
        return [await driver.do("echo", f"{run}.{step}") for step in range(3)]

    async with fake_pool() as pool:
        answers = await asyncio.gather(*(converse(pool, run) for run in range(300)))
    assert answers == [[f"{run}.{step}" for step in range(3)] for run in range(300)]


@on_loop
async def test_quiet_events_lose_their_notes_and_nothing_follows_a_return():
    events = [begin("note", "old"), then("note", "new"), then("finish"), then("crash")]
    async with fake_pool() as pool:
        reaction = await pool.open(artifact()).send(Feed(events, quiet=1))
    assert reaction == Reaction([Note("log", "new"), Return("null")], taken=3)


@on_loop
async def test_a_guest_with_much_to_say_stops_early():
    async with fake_pool() as pool:
        session = pool.open(artifact())
        reaction = await session.send(Feed([begin("fan_out", 5, MIB), then("note", "rest")]))
        assert (reaction.taken, len(reaction.commands)) == (1, 5)
        assert (await session.send(Feed([then("note", "rest")]))).commands == [Note("log", "rest")]


@on_loop
async def test_large_values_and_wide_reactions():
    async with fake_pool() as pool:
        text = "x" * 16 * MIB
        assert await Driver(pool).do("echo", text) == text
        reaction = await pool.open(artifact()).send(Feed([begin("fan_out", 50_000, 10)]))
        assert [request.key for request in reaction.commands] == [str(n) for n in range(50_000)]


@on_loop
async def test_a_journal_larger_than_the_guests_memory_replays():
    async with fake_pool(guest_memory_bytes=64 * MIB) as pool:
        driver = Driver(pool, isolated=True)
        driver.journal = [begin("pid"), *[then("on_close", "x" * MIB)] * 100]
        assert await driver.do("echo", "done") == "done"


@on_loop
async def test_closed_finished_and_restarted_runs_are_freed():
    async with fake_pool() as pool:
        closed, finished, restarted, witness = (Driver(pool) for _ in range(4))
        for driver in (closed, finished, restarted):
            await driver.do("pid")
        assert await witness.do("count_runs") == 4
        closed.session.close()
        closed.session.close()
        await restarted.session.send(Feed([begin("pid")]))
        await finished.do("finish")
        assert await witness.do("count_runs") == 2


@on_loop
async def test_a_run_closed_in_mid_feed_does_not_disturb_its_process():
    async with fake_pool() as pool:
        witness = Driver(pool)
        pid = await witness.do("pid")
        session = pool.open(artifact())
        answer = session.send(Feed([begin("pid")]))
        session.close()
        assert answer.cancelled()
        assert await witness.do("pid") == pid


@on_loop
async def test_closing_the_pool_answers_every_feed():
    async with fake_pool() as pool:
        session = pool.open(artifact())
        answer = session.send(Feed([begin("spin")]))
    with pytest.raises(Evicted):
        await answer
    with pytest.raises(SandboxError, match="closed"):
        await session.send(Feed([begin("pid")]))


@on_loop
async def test_an_engine_that_cannot_load_says_why():
    async with fake_pool(engine="no_such_engine") as pool:
        with pytest.raises(SandboxError, match="No module named 'no_such_engine'"):
            await Driver(pool).do("pid")
    async with fake_pool() as pool:
        with pytest.raises(SandboxError, match="no such bytecode"):
            await Driver(pool, "broken").do("pid")


@on_loop
async def test_a_guest_refuses_another_version_of_the_host_api(monkeypatch):
    monkeypatch.setattr("ripresa.guests.pool.HOST_API_VERSION", 0)
    async with fake_pool() as pool:
        with pytest.raises(SandboxError, match="host API"):
            await Driver(pool).do("pid")
