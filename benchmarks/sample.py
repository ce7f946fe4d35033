"""One sample: a fresh process and store, a warm-up, then one workload. Prints a JSON object."""

import asyncio
import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS, warm_up


def cpu_seconds() -> float:
    """Of this process and all that it started: guests, or a peer's servers."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:4]) for child in children)


async def sample(system_name: str, workload_name: str, folder: Path) -> dict[str, float]:
    module, variant = SYSTEMS[system_name]
    async with import_module(f"benchmarks.systems.{module}").opened(variant, folder) as system:
        await warm_up(system)
        cpu_before, began = cpu_seconds(), time.time()
        figure = await WORKLOADS[workload_name].measure(system)
        ended = time.time()
        return {"figure": figure, "cpu": cpu_seconds() - cpu_before, "began": began, "ended": ended}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(asyncio.run(sample(sys.argv[1], sys.argv[2], Path(scratch)))))
