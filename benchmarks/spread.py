"""How the commits spread over three Restate nodes and three workers.

services/only-loopback python -m benchmarks.spread
"""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.systems import ours_app
from ripresa import Runtime
from ripresa.store.restate import wire
from ripresa.store.restate.shard.shard import Shard
from services.restate import Restate

WORKERS, CLIENTS, RUNS_A_CLIENT = 3, 20, 10
CHAIN = Path(__file__).with_name("programs") / "chain.py"


async def work(url: str) -> None:
    """Run a load when told to, and print how many commits this process applied to shards."""
    commits, answer = Counter[int](), Shard.answer

    def counting(shard, batch, outcome):
        for (request, _), applied in zip(batch, outcome.answers, strict=True):
            if isinstance(request.operation, wire.Apply) and isinstance(applied, list):
                commits[shard.number] += sum(applied)
        answer(shard, batch, outcome)

    async def client():
        for _ in range(RUNS_A_CLIENT):
            assert await runtime.run(CHAIN, {"n": 3}) == 3

    async def wait_for_the_others():
        print(flush=True)
        await asyncio.to_thread(input)

    async with Runtime(ours_app.app, url) as runtime:
        await wait_for_the_others()
        await asyncio.sleep(4)  # for the workers to share out the shards
        with patch.object(Shard, "answer", counting):
            await asyncio.gather(*(client() for _ in range(CLIENTS)))
            await wait_for_the_others()
        print(commits.total(), flush=True)


def main() -> None:
    with TemporaryDirectory() as folder, Restate(Path(folder), nodes=3, partitions=24) as cluster:
        command = [sys.executable, "-m", "benchmarks.spread", cluster.new_store()]
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        environment = os.environ | cluster.environment
        workers = [
            subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes)
            for _ in range(WORKERS)
        ]
        for _ in range(2):
            for worker in workers:
                worker.stdout.readline()
            for worker in workers:
                worker.stdin.write("\n")
        counts = [int(worker.communicate()[0]) for worker in workers]
        entries = [cluster.journal_entries(node) for node in range(3)]

    # A node cannot tell commits apart, so its share is that of the journal entries that hold them.
    for who, what, numbers in (("worker", "commits", counts), ("node", "journal entries", entries)):
        for n, number in enumerate(numbers, 1):
            print(f"{who} {n}: {number / sum(numbers):.0%} of {sum(numbers):,} {what}")
    sys.exit(any(max(numbers) > sum(numbers) / 2 for numbers in (counts, entries)))


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1])) if sys.argv[1:] else main()
