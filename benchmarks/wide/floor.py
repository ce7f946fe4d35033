"""What `many` would cost with no core, checks or guest: only its commits and its task switches."""

import asyncio
import time
from statistics import median

from benchmarks.workloads import repeat
from ripresa.protocol.instances import Head, Wait
from ripresa.store.contract import Commit
from ripresa.store.sqlite import SqliteStore
from ripresa.worker.commits import GroupCommit

AT_ONCE = 100
TURNS = 4  # of a run of three steps
ENTRY = bytes(200)


async def floor(folder):
    store, loop = SqliteStore(folder / "s.db"), asyncio.get_running_loop()
    commits = GroupCommit(store, lambda: AT_ONCE)
    waits = (Wait("step", "step", "run:call:step#0", attempt=1),)

    async def capability():
        pass

    async def run(number):
        now = time.time()
        key = f"run/{now:.6f}-{number}"
        for turn in range(TURNS):
            reaction = loop.create_future()
            loop.call_soon(reaction.set_result, None)
            await reaction
            last = turn == TURNS - 1
            head = Head(
                "chain", "completed" if last else "running", "replay", now, now, turn, waits
            )
            holder, held = None if last else "worker", 0 < turn < TURNS - 1
            commit = Commit(key, turn, turn + 1, head, [ENTRY], holder=holder, held=held)
            assert await commits.submit(commit)
            if not last:
                await loop.create_task(capability())

    samples = [await repeat(lambda n: loop.create_task(run(n)), 1000, AT_ONCE) for _ in range(5)]
    await store.close()
    seconds = median(took / runs for runs, took in samples)
    yield "many, with only commits and task switches", f"{seconds * 1e6:.0f} µs a run"
