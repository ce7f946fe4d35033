"""One sample: a fresh process and store, a warm-up, then one workload. Prints a JSON object."""

import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.systems import SYSTEMS, Unsupported
from benchmarks.workloads import WORKLOADS


def cpu_seconds() -> float:
    """Of this process and all that it started: guests, or a peer's servers."""
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


async def sample(system_name: str, workload_name: str) -> None:
    module, variant = SYSTEMS[system_name]
    workload, result = WORKLOADS[workload_name], None
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        system = import_module(f"benchmarks.systems.{module}").Driver(variant, folder, stack)
        with suppress(Unsupported):
            await workload.prepare(system)
            cpu_before, began = cpu_seconds(), time.time()
            measured = await workload.measure(system)
            result = {"figure": measured.figure, "steps": measured.steps, "began": began}
            result |= {"ended": time.time(), "cpu": cpu_seconds() - cpu_before}
    print(json.dumps(result), flush=True)
    os._exit(0)  # a peer's threads may still be waiting for parked runs


if __name__ == "__main__":
    asyncio.run(sample(*sys.argv[1:]))
