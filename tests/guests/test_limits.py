"""A run that hangs, swells or crashes fails alone."""

import asyncio

import pytest
from support.guest_pool import Driver, fake_pool, is_dead, on_loop, then, until

from ripresa.guests.pool import Exhausted
from ripresa.protocol.limits import MIB


@pytest.mark.parametrize(
    ("action", "message", "evictions"),
    [
        (["spin"], "guest_cpu_seconds", 0),
        (["deadlock"], "guest_cpu_seconds", 0),
        (["bomb"], "guest_memory_bytes", 1),
        (["crash"], "Segmentation fault", 1),
        (["throw"], r"ValueError: a fault \[2J in the engine", 1),
        (["say", "garbage"], "malformed frame", 1),
        (["say", "too much"], "a frame of", 1),
        (["say", "unasked"], "nobody asked", 1),
    ],
)
@on_loop
async def test_the_culprit_fails_and_its_neighbours_go_on(action, message, evictions):
    async with fake_pool(guest_cpu_seconds=0.4, guest_memory_bytes=64 * MIB) as pool:
        culprit, queued, resting = Driver(pool), Driver(pool), Driver(pool)
        stranger = Driver(pool, "another program")
        (shared,) = {await driver.do("pid") for driver in (culprit, queued, resting)}
        elsewhere = await stranger.do("pid")

        doomed, answer = map(asyncio.create_task, (culprit.do(*action), queued.do("echo", 1)))
        with pytest.raises(Exhausted) as caught:
            await doomed

        assert caught.match(message)
        assert culprit.evictions == evictions
        assert (await answer, await resting.do("echo", 2)) == (1, 2)
        assert (await stranger.do("pid"), stranger.evictions) == (elsewhere, 0)
        await until(lambda: is_dead(shared))


@on_loop
async def test_an_isolated_run_gets_no_second_try():
    async with fake_pool() as pool:
        driver = Driver(pool, isolated=True)
        with pytest.raises(Exhausted, match="crashed"):
            await driver.do("crash")
        assert driver.evictions == 0


@on_loop
async def test_runs_that_fit_alone_but_not_together_all_finish():
    async with fake_pool(guest_memory_bytes=64 * MIB) as pool:
        drivers = [Driver(pool) for _ in range(24)]
        await asyncio.gather(*(driver.do("hold", 10) for driver in drivers))
        assert await asyncio.gather(*(driver.do("echo", 1) for driver in drivers)) == [1] * 24
        assert 1 <= max(driver.evictions for driver in drivers) <= 5


@on_loop
async def test_the_cpu_limit_is_for_one_event():
    async with fake_pool(guest_cpu_seconds=0.2) as pool:
        driver = Driver(pool)
        await driver.do("pid")
        driver.journal += [then("compute", 0.005)] * 120
        assert await driver.do("echo", "done") == "done"


@on_loop
async def test_a_long_computation_delays_nobody_and_is_not_repeated():
    async with fake_pool(guest_cpu_seconds=60) as pool:
        hog, queued, resting = Driver(pool), Driver(pool), Driver(pool)
        (shared,) = {await driver.do("pid") for driver in (hog, queued, resting)}
        computing = asyncio.create_task(hog.do("compute", 1))
        await asyncio.sleep(0)

        assert await queued.do("pid") != shared
        assert await Driver(pool).do("pid") != shared
        assert not computing.done()

        await computing
        assert (await hog.do("count_runs"), hog.evictions) == (2, 0)
        assert (await resting.do("pid"), resting.evictions) == (shared, 0)


@on_loop
async def test_closing_a_run_in_an_endless_loop_ends_its_process():
    async with fake_pool(guest_cpu_seconds=600) as pool:
        driver = Driver(pool)
        pid = await driver.do("pid")
        spinning = asyncio.create_task(driver.do("spin"))
        await asyncio.sleep(0)
        driver.session.close()
        await until(lambda: is_dead(pid))
        assert spinning.cancelled()


@pytest.mark.parametrize("action", ["spin", "crash"])
@pytest.mark.parametrize("returns", [True, False])
@on_loop
async def test_a_close_that_goes_wrong_fails_no_run(action, returns):
    async with fake_pool(guest_cpu_seconds=0.3) as pool:
        leaving, neighbour = Driver(pool), Driver(pool)
        await leaving.do("on_close", action)
        pid = await neighbour.do("pid")
        if returns:
            await leaving.do("finish")
        leaving.session.close()
        assert await neighbour.do("echo", 1) == 1
        await until(lambda: is_dead(pid))
        assert await neighbour.do("echo", 2) == 2
        assert leaving.evictions == 0
