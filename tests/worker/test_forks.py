"""A step's forked child does not make its dead worker look alive."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from ripresa.store.locations import open_store

FORKS = """
import os, sys, time
from pathlib import Path
from ripresa import App, Runtime

app = App()

@app.capability
def fork():
    worker = runtime.worker.id
    if not os.fork():
        print(os.getpid(), worker, flush=True)
    time.sleep(120)

runtime = Runtime(app, sys.argv[1])
with runtime as rt:
    rt.run(Path(sys.argv[2]))
"""


def test_a_killed_worker_is_dead_though_its_child_lives(world):
    if str(world.store).startswith("s3://"):
        pytest.skip("its proof of life is a thread, which no child inherits")

    async def until_dead(worker, now):
        store = await open_store(str(world.store))
        try:
            async with asyncio.timeout(60):
                while worker in await store.live_workers(now):
                    await asyncio.sleep(0.05)
        finally:
            await store.close()

    program = world.program("python", 'ctx.call("fork")')
    command = [sys.executable, "-c", FORKS, world.store, program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        child, worker = host.stdout.readline().split()
        try:
            host.kill()
            # At this time its lease has not run out, so only its death can count.
            asyncio.run(until_dead(worker, now=0.0))
        finally:
            os.kill(int(child), signal.SIGKILL)
