"""Guests and their fork server live as long as the host, and no longer."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
from support.guest_pool import Driver, fake_pool, is_dead, on_loop, until

HOST = """
import asyncio, os, signal, sys
from support.guest_pool import Driver, fake_pool

async def main():
    signal.signal(signal.SIGINT, lambda *_: None)
    async with fake_pool(guest_cpu_seconds=600) as pool:
        spinner, resting = Driver(pool, isolated=True), Driver(pool)
        pids = [await spinner.do("pid"), await resting.do("pid")]
        spinning = asyncio.create_task(spinner.do("spin"))
        await resting.do("pid")
        if "forks" in sys.argv and os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(*pids, flush=True)
        sys.stdin.readline()
        print(await resting.do("pid"), flush=True)

asyncio.run(main())
"""


@contextmanager
def running_host(*arguments):
    with subprocess.Popen(
        [sys.executable, "-c", HOST, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    ) as host:
        yield host, [int(pid) for pid in host.stdout.readline().split()]


@pytest.mark.parametrize("manner", ["plain", "forks"])
@on_loop
async def test_all_die_with_a_killed_host(manner):
    with running_host(manner) as (host, guests):
        server = psutil.Process(guests[0]).ppid()
        host.kill()
        await until(lambda: all(map(is_dead, [server, *guests])))


def test_ctrl_c_reaches_only_the_host():
    with running_host() as (host, (_, resting)):
        os.killpg(host.pid, signal.SIGINT)
        assert int(host.communicate("\n")[0]) == resting


@on_loop
async def test_a_server_outlives_the_thread_that_started_it():
    async with fake_pool() as pool:
        may_end = threading.Event()
        started = threading.Event()
        thread = threading.Thread(
            target=lambda: (pool.prewarm("python"), started.set(), may_end.wait())
        )
        thread.start()
        started.wait()
        driver = Driver(pool)
        server = psutil.Process(await driver.do("pid")).ppid()
        may_end.set()
        thread.join()
        assert psutil.Process(await Driver(pool, "another").do("pid")).ppid() == server


@on_loop
async def test_a_dead_server_is_replaced_and_no_run_is_blamed():
    async with fake_pool() as pool:
        driver = Driver(pool, isolated=True)
        guest = await driver.do("pid")
        server = psutil.Process(guest).parent()
        computing = asyncio.create_task(driver.do("compute", 0.2))
        await asyncio.sleep(0.01)
        server.kill()
        await computing
        assert psutil.Process(await driver.do("pid")).ppid() != server.pid
        assert not psutil.pid_exists(server.pid)
        await until(lambda: is_dead(guest))


@on_loop
async def test_a_resting_guest_killed_from_outside_is_no_fault_of_its_run():
    async with fake_pool() as pool:
        driver = Driver(pool, isolated=True)
        os.kill(await driver.do("pid"), signal.SIGKILL)
        assert (await driver.do("echo", 1), driver.evictions) == (1, 1)


@on_loop
async def test_a_closed_pool_leaves_no_process_zombie_or_descriptor():
    descriptors = psutil.Process().num_fds()
    async with fake_pool() as pool:
        guests = [await Driver(pool, name).do("pid") for name in "abc"]
        server = psutil.Process(guests[0]).ppid()
    assert not any(map(psutil.pid_exists, [server, *guests]))
    assert psutil.Process().num_fds() <= descriptors
