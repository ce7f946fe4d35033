"""Which runs share a process, and how the pool stays within its capacity."""

import asyncio

import psutil
import pytest
from support.guest_pool import Driver, begin, fake_pool, on_loop, then, until

from ripresa.guests.pool import Capacity, Exhausted
from ripresa.protocol.limits import MIB


@on_loop
async def test_a_process_serves_one_program_for_one_tenant():
    async with fake_pool() as pool:
        drivers = [
            Driver(pool),
            Driver(pool, "another program"),
            Driver(pool, tenant="another tenant"),
            Driver(pool, isolated=True),
            Driver(pool, isolated=True),
        ]
        pids = [await driver.do("pid") for driver in drivers]
        assert len(set(pids)) == 5
        assert await Driver(pool).do("pid") == pids[0]
        await drivers[-1].do("finish")
        await until(lambda: not psutil.pid_exists(pids[-1]))


@on_loop
async def test_five_thousand_runs_stay_warm():
    async with fake_pool() as pool:
        drivers = [Driver(pool) for _ in range(5000)]
        before = await asyncio.gather(*(driver.do("pid") for driver in drivers))
        after = await asyncio.gather(*(driver.do("pid") for driver in drivers))
    assert before == after
    assert len(set(before)) == 20


@pytest.mark.parametrize(("quick_seconds", "processes"), [(0, 2), (60, 1)])
@on_loop
async def test_a_hot_program_spreads_unless_one_guest_keeps_up(
    monkeypatch, quick_seconds, processes
):
    monkeypatch.setattr("ripresa.guests.pool.HOT_PROCESSES", 2)
    monkeypatch.setattr("ripresa.guests.process.QUICK_FEED_SECONDS", quick_seconds)
    monkeypatch.setattr("ripresa.guests.process.QUICK_BACKLOG_SECONDS", 60)
    async with fake_pool() as pool:
        few = await asyncio.gather(*(Driver(pool).do("pid") for _ in range(10)))
        many = await asyncio.gather(*(Driver(pool).do("pid") for _ in range(100)))
    assert (len(set(few)), len(set(many))) == (1, processes)


@on_loop
async def test_an_engine_cannot_evict_a_run_for_ever():
    async with fake_pool() as pool:
        with pytest.raises(Exhausted, match="wrong count"):
            await Driver(pool).do("drop")


@on_loop
async def test_the_least_recently_used_process_makes_way():
    async with fake_pool(capacity=Capacity(processes=2)) as pool:
        first, second = Driver(pool, "first"), Driver(pool, "second")
        for driver in (first, second, first):
            await driver.do("pid")
        await Driver(pool, "third").do("pid")
        for driver in (first, second):
            await driver.do("pid")
    assert (first.evictions, second.evictions) == (0, 1)


@on_loop
async def test_one_program_too_many_does_not_cost_every_run_a_process():
    pids = set()
    async with fake_pool(capacity=Capacity(processes=10)) as pool:
        for number in [*range(11)] * 6:
            driver = Driver(pool, f"program {number}")
            pids.add(await driver.do("pid"))
            await driver.do("finish")
    assert len(pids) < 33


@on_loop
async def test_more_programs_than_processes_take_turns_without_replay():
    alive, most = set(), 0

    async def run(driver):
        nonlocal most
        alive.add(pid := await driver.do("pid"))
        most = max(most, len(alive))
        await driver.do("pid")
        await driver.do("finish")
        alive.remove(pid)

    async with fake_pool(capacity=Capacity(processes=4)) as pool:
        drivers = [Driver(pool, f"program {number}") for number in range(60)]
        await asyncio.gather(*map(run, drivers))
    assert 1 < most <= 4
    assert not any(driver.evictions for driver in drivers)


@on_loop
async def test_a_run_that_never_rests_starves_no_other(monkeypatch):
    monkeypatch.setattr("ripresa.guests.pool.TURN_SECONDS", 0.2)
    async with fake_pool(capacity=Capacity(processes=1)) as pool:
        tireless = Driver(pool)
        await tireless.do("pid")
        newcomer = asyncio.create_task(Driver(pool, "another program").do("echo", 1))
        while not newcomer.done():
            await tireless.do("compute", 0.001)
        assert await newcomer == 1


@on_loop
async def test_a_replay_in_pieces_keeps_its_process_to_the_end(monkeypatch):
    monkeypatch.setattr("ripresa.guests.pool.TURN_SECONDS", 0)
    async with fake_pool(capacity=Capacity(processes=1)) as pool:
        drivers = [Driver(pool, "first"), Driver(pool, "second")]
        for driver in drivers:
            driver.journal = [begin("pid"), *[then("fan_out", 5, MIB)] * 10]
        await asyncio.gather(*(driver.do("finish") for driver in drivers))
    assert [driver.evictions for driver in drivers] == [0, 0]


@on_loop
async def test_a_process_exits_when_it_has_had_no_runs_for_a_while():
    async with fake_pool(capacity=Capacity(idle_seconds=0.1)) as pool:
        done, warm = Driver(pool, "done"), Driver(pool, "warm")
        kept, dropped = await warm.do("pid"), await done.do("pid")
        await done.do("finish")
        await until(lambda: not psutil.pid_exists(dropped))
        assert await warm.do("pid") == kept
