"""What a backup and a restore cost as a store grows: `python -m benchmarks.backups`.

The stores are filled with copies of real runs, of which one in ten is unfinished. Each figure is of
one `ripresa` command, with its start-up, and the memory is that process's peak. It exits with 1 if
a command passes the target for memory, or if its CPU time for each run grows with the store.
"""

import argparse
import asyncio
import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

TARGET_MB = 200
# The most by which the time for each run may grow, from the smallest store to the largest.
TARGET_GROWTH = 1.5
PROGRAM = """
def run(ctx):
    for n in range(3):
        ctx.call("echo", {"value": [ctx.params["id"], n]})
    return ctx.wait_signal("go") if ctx.params["waits"] else "done"
"""
# Every copy gets a random id in place of this one, so that the copies do not compress to nothing.
PLACEHOLDER = "x" * 32


async def samples(folder):
    """The dump of a store that has one finished run and one that waits."""
    from ripresa import App, Runtime, source_from_text

    app = App()

    @app.capability
    async def echo(value):
        return value

    async with Runtime(app, folder / "samples.db") as runtime:
        for id in ("finished", "waiting"):
            params = {"id": PLACEHOLDER, "waits": id == "waiting"}
            run = await runtime.start(source_from_text(PROGRAM, "python"), params, id=id)
            await run.drive()
        return [item async for item in runtime.worker.store.dump()]


async def copies(items, runs):
    from ripresa.protocol.checksums import sealed, unsealed
    from ripresa.store.contract import DumpedEntry

    for item in items:
        if not item.key.startswith("run/"):
            yield item
    finished = [item for item in items if item.key == "run/finished"]
    waiting = [item for item in items if item.key == "run/waiting"]
    for number in range(runs):
        first, *entries = finished if number % 10 else waiting
        key, id = f"run/{number:011x}{secrets.token_hex(6)}", secrets.token_hex(16).encode()
        head = msgspec.structs.replace(first.head, created_at=first.head.created_at + number / 1e3)
        yield msgspec.structs.replace(first, key=key, head=head)
        for entry in entries:
            yield DumpedEntry(key, sealed(unsealed(entry.data).replace(PLACEHOLDER.encode(), id)))


def fill(folder, runs):
    from ripresa.store.locations import open_store

    async def load():
        store = await open_store(str(folder / "source.db"))
        await store.load(copies(await samples(folder), runs))
        await store.close()

    asyncio.run(load())


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(runs, *words):
    """The cost of a command, which must report this many runs."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "ripresa", *words, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        said = msgspec.json.decode(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    if said.get("runs") != runs:
        sys.exit(f"{words[0]} failed: {said}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - began, cpu_seconds, usage.ru_maxrss * 1024 / 1e6)


def trial(runs, url):
    """Print a row of the table, and give the costs of a backup and a restore."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, file = folder / "source.db", folder / "backup"
        # A child's peak memory starts at its parent's, so this process must stay small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(fill, folder, runs).result()
        backup = measure(runs, "backup", file, "--store", source)
        sizes = [path.stat().st_size / 1e6 for path in (source, file)]
        source.unlink()
        target = url.replace("{runs}", str(runs)) if url else folder / "restored.db"
        restore = measure(runs, "restore", file, "--store", target)
        if url:
            backup = measure(runs, "backup", folder / "again", "--store", target)
    cells = [f"{number:,.0f}" for number in (runs, *sizes)]
    cells += ["{:.1f} s, {:.1f} s of CPU, {:.0f} MB".format(*cost) for cost in (backup, restore)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return backup, restore


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--store", help="a URL with {runs} in it, to measure in place of SQLite")
    options = parser.parse_args()
    print("| Runs | SQLite store, MB | File, MB | Backup | Restore |\n|--:|--:|--:|--:|--:|")
    counts = sorted(options.runs)
    trials = [trial(runs, options.store) for runs in counts]
    growth = max(
        (last.cpu_seconds / counts[-1]) / (first.cpu_seconds / counts[0])
        for first, last in zip(trials[0], trials[-1], strict=True)
    )
    memory = max(cost.megabytes for costs in trials for cost in costs)
    print(f"CPU time for each run grew {growth:.2f} times at most (target: {TARGET_GROWTH}).")
    print(f"The most memory was {memory:.0f} MB (target: {TARGET_MB}).")
    sys.exit(growth > TARGET_GROWTH or memory > TARGET_MB)


if __name__ == "__main__":
    main()
