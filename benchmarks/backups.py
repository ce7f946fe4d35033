"""What a backup and a restore cost as a store grows: `python -m benchmarks.backups`.

The stores are filled with copies of real runs, of which one in ten is unfinished. Each figure is of
one `ripresa` command, with its start-up, and the memory is that process's peak. It exits with 1 if
a command passes the target for memory, or if its time for each run grows with the store.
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


def measure(runs, *words):
    """The seconds and the megabytes of a command, which must report this many runs."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "ripresa", *words, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        said = msgspec.json.decode(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    if said.get("runs") != runs:
        sys.exit(f"{words[0]} failed: {said}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def trial(runs, target):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory starts at its parent's, so this process must stay small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(fill, folder, runs).result()
        target = target.replace("{runs}", str(runs)) if target else folder / "restored.db"
        size = (folder / "source.db").stat().st_size
        figures = [measure(runs, "backup", folder / "first", "--store", folder / "source.db")]
        (folder / "source.db").unlink()
        figures.append(measure(runs, "restore", folder / "first", "--store", target))
        figures.append(measure(runs, "backup", folder / "second", "--store", target))
        file_size = (folder / "first").stat().st_size
    cells = [f"{runs:,}", f"{size / 1e6:,.0f}", f"{file_size / 1e6:,.0f}"]
    cells += [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in figures]
    print(f"| {' | '.join(cells)} |", flush=True)
    return [(seconds / runs, megabytes) for seconds, megabytes in figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument(
        "--into", help="the URL of the store to restore into, with {runs} in it; by default SQLite"
    )
    options = parser.parse_args()
    print("| Runs | Store, MB | File, MB | Backup | Restore | Backup of the restored store |")
    print("|--:|--:|--:|--:|--:|--:|")
    trials = [trial(runs, options.into) for runs in sorted(options.runs)]
    growth = max(last[0] / first[0] for first, last in zip(trials[0], trials[-1], strict=True))
    memory = max(megabytes for figures in trials for _, megabytes in figures)
    print(f"The time for each run grew {growth:.2f} times at most (target: {TARGET_GROWTH}).")
    print(f"The most memory was {memory:.0f} MB (target: {TARGET_MB}).")
    sys.exit(growth > TARGET_GROWTH or memory > TARGET_MB)


if __name__ == "__main__":
    main()
