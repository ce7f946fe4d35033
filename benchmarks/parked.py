"""What parked runs cost a worker: `python -m benchmarks.parked`.

Each figure comes from a fresh process. Memory is resident, and both it and CPU include the guests.
A burst of work starts more guests, which stay for half a minute in case more comes. That is the
cost of the burst and not of the parked runs, so it is shown, and the target is for memory at rest.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.sample import cpu_seconds
from ripresa import Runtime
from ripresa.guests.pool import Capacity

PROGRAM = Path(__file__).parent / "programs" / "parked.py"
TARGET_MB = 20
STARTERS = 64
OPENINGS = 9
SETTLE_SECONDS = 2
IDLE_SECONDS = Capacity().idle_seconds - 2 * SETTLE_SECONDS


def resident_mb():
    worker = psutil.Process()
    return sum(each.memory_info().rss for each in (worker, *worker.children(recursive=True))) / 1e6


async def at_rest(runtime):
    """After one more run: memory at first, memory once idle guests have left, and CPU meanwhile."""
    await (await runtime.start(PROGRAM, signal=("go", None))).result()
    await asyncio.sleep(SETTLE_SECONDS)
    at_first, cpu = resident_mb(), cpu_seconds()
    await asyncio.sleep(IDLE_SECONDS)
    cpu = 100 * (cpu_seconds() - cpu) / IDLE_SECONDS
    await asyncio.sleep(2 * SETTLE_SECONDS)
    return at_first, resident_mb(), cpu


async def park(store, runs):
    async def start(numbers):
        for number in numbers:
            await runtime.start(PROGRAM, id=f"parked-{number}")

    async with Runtime(store=store) as runtime:
        began, numbers = time.perf_counter(), iter(range(runs))
        await asyncio.gather(*(start(numbers) for _ in range(STARTERS)))
        while await runtime.list(status=("pending", "running"), limit=1):
            await asyncio.sleep(0.05)
        took = time.perf_counter() - began
        return await at_rest(runtime), took


async def adopt(store):
    async with Runtime(store=store) as runtime:
        return await at_rest(runtime)


async def start_up(store):
    """Milliseconds to open the store, and from the same start to a first run's result."""
    began = time.perf_counter()
    async with Runtime(store=store) as runtime:
        opened = time.perf_counter()
        await (await runtime.start(PROGRAM, signal=("go", None))).result()
        return 1e3 * (opened - began), 1e3 * (time.perf_counter() - began)


async def verify(store, runs):
    """They were all parked, and one of them wakes."""
    async with Runtime(store=store) as runtime:
        found, last = 0, None
        while page := await runtime.list(waiting_for="signal", after=last, limit=5000):
            found, last = found + len(page), page[-1].id
        assert found == runs, f"{found:,} runs are parked, not {runs:,}"
        run = await runtime.get(last)
        await run.signal("go", "awake")
        assert await run.result() == "awake"


def _run(job, *arguments):
    return asyncio.run(job(*arguments))


def in_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, job, *arguments).result()


def median_start_ups(*stores):
    """The stores take turns, so that a busy moment falls on all alike."""
    rounds = [[in_fresh_process(start_up, store) for store in stores] for _ in range(OPENINGS)]
    return [
        [statistics.median(column) for column in zip(*samples, strict=True)]
        for samples in zip(*rounds, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        empty, full = Path(scratch, "empty.db"), Path(scratch, "full.db")
        parker, took = in_fresh_process(park, full, options.runs)
        unburdened, fresh = [in_fresh_process(adopt, store) for store in (empty, full)]
        start_ups = median_start_ups(empty, full)
        in_fresh_process(verify, full, options.runs)
        size = full.stat().st_size
    print(f"Parked {options.runs:,} runs in {took:.1f} s, in a store of {size / 1e6:.0f} MB.\n")
    print(f"{'':30}{'none':>10}{options.runs:>10,}{'added':>10}")
    resting = (f"memory after {SETTLE_SECONDS} s, MB", "memory at rest, MB", "idle CPU, %")
    for title, labels, *pair in (
        ("The worker that parked them", resting, unburdened, parker),
        ("A fresh worker", resting, unburdened, fresh),
        ("Start-up", ("to open, ms", "to a first result, ms"), *start_ups),
    ):
        print(title)
        for label, without, parked in zip(labels, *pair, strict=True):
            print(f"  {label:28}{without:10.2f}{parked:10.2f}{parked - without:+10.2f}")
    added = max(parker[1], fresh[1]) - unburdened[1]
    if added >= TARGET_MB:
        raise SystemExit(f"\nThey add {added:.1f} MB, and the target is under {TARGET_MB}.")


if __name__ == "__main__":
    main()
