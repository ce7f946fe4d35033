"""The workloads, written once for every system. Each checks every result that it gets."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from benchmarks.systems import System


@dataclass(frozen=True)
class Workload:
    measure: Callable[[System], Awaitable[float]]
    unit: str
    steps: int
    lower_is_better: bool = False


async def seconds_for(run: Callable[[int], Awaitable[int]], n: int) -> float:
    began = perf_counter()
    total = await run(n)
    took = perf_counter() - began
    if total != n * (n - 1) // 2:
        raise AssertionError(f"a run of {n} steps gave {total}")
    return took


async def warm_up(system: System) -> None:
    for _ in range(20):
        await seconds_for(system.chain, 3)
    await seconds_for(system.fanout, 3)


async def chain(system: System) -> float:
    return 1000 / await seconds_for(system.chain, 1000)


async def many(system: System) -> float:
    async def ten_runs() -> None:
        for _ in range(10):
            await seconds_for(system.chain, 3)

    began = perf_counter()
    await asyncio.gather(*[ten_runs() for _ in range(100)])
    return 1000 / (perf_counter() - began)


async def latency(system: System) -> float:
    return 1000 * median([await seconds_for(system.chain, 3) for _ in range(200)])


async def fanout(system: System) -> float:
    return 1000 / await seconds_for(system.fanout, 1000)


WORKLOADS = {
    "chain": Workload(chain, "steps/s", steps=1000),
    "many": Workload(many, "runs/s", steps=3000),
    "latency": Workload(latency, "ms", steps=600, lower_is_better=True),
    "fanout": Workload(fanout, "steps/s", steps=1000),
}
