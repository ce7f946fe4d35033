"""The workloads, written once for every system. Each checks every result that it gets."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter

import psutil

from benchmarks.systems import System

# A workload of many runs starts no more after this, so that a slow system does not take minutes.
PATIENCE_SECONDS = 4
# Every system gets this long, once its restarted worker takes work, before a run is woken. DBOS
# replays all unfinished runs as it starts, so its figure is mostly what is then left of that.
SETTLING_SECONDS = 0.5


@dataclass(frozen=True)
class Measured:
    figure: float
    steps: int = 0  # for costs a step; 0 where those mean nothing


@dataclass(frozen=True)
class Workload:
    measure: Callable[[System], Awaitable[Measured]]
    unit: str
    prepare: Callable[[System], Awaitable[object]]
    lower_is_better: bool = False


async def seconds_for(run: Callable[[int], Awaitable[int]], n: int) -> float:
    began = perf_counter()
    total = await run(n)
    took = perf_counter() - began
    if total != n * (n - 1) // 2:
        raise AssertionError(f"a run of {n} steps gave {total}")
    return took


async def repeat(
    job: Callable[[int], Awaitable[object]],
    times: int,
    at_once: int,
    patience: float = PATIENCE_SECONDS,
) -> tuple[int, float]:
    """How many jobs were done, and in how many seconds."""
    began, numbers, done = perf_counter(), iter(range(times)), 0

    async def lane() -> None:
        nonlocal done
        while perf_counter() < began + patience and (n := next(numbers, None)) is not None:
            await job(n)
            done += 1

    await asyncio.gather(*[lane() for _ in range(at_once)])
    return done, perf_counter() - began


async def warm_up(system: System) -> None:
    """Enough to reach every partition, and for every write-ahead log to be reusing its space."""
    await system.open()
    await repeat(lambda _: seconds_for(system.chain, 3), 100, 10, patience=1)
    await repeat(lambda _: seconds_for(system.chain, 3), 100, 1, patience=1)
    await seconds_for(system.fanout, 3)


async def chain(system: System) -> Measured:
    return Measured(1000 / await seconds_for(system.chain, 1000), 1000)


async def many(system: System, at_once: int = 100, models: bool = False) -> Measured:
    workflow = system.checkout if models else system.chain
    runs, seconds = await repeat(lambda _: seconds_for(workflow, 3), 10 * at_once, at_once)
    return Measured(runs / seconds, 3 * runs)


async def latency(system: System, models: bool = False) -> Measured:
    workflow = system.checkout if models else system.chain
    times: list[float] = []

    async def run(_: int) -> None:
        times.append(await seconds_for(workflow, 3))

    await repeat(run, 200, 1)
    return Measured(1000 * median(times), 3 * len(times))


async def fanout(system: System) -> Measured:
    return Measured(1000 / await seconds_for(system.fanout, 1000), 1000)


async def warm_up_threads(system: System) -> None:
    system.use_threads()
    await warm_up(system)


async def warm_up_models(system: System) -> None:
    system.use_models()
    await system.open()
    for at_once in (10, 1):
        await repeat(lambda _: seconds_for(system.checkout, 3), 100, at_once, patience=1)


async def warm_up_helpers(system: System) -> None:
    await warm_up(system)
    await seconds_for(system.chain_with_helpers, 3)


async def helpers(system: System) -> Measured:
    return Measured(1000 / await seconds_for(system.chain_with_helpers, 1000), 1000)


async def warm_up_entities(system: System) -> None:
    await system.open()
    await repeat(lambda n: system.add(f"warm-{n % 50}", 1), 200, 10)


async def entity(keys: int, system: System) -> Measured:
    seen = defaultdict(list)

    async def add(n: int) -> None:
        seen[n % keys].append(await system.add(str(n % keys), 1))

    done, seconds = await repeat(add, 2000, 100)
    if any(sorted(values) != list(range(1, len(values) + 1)) for values in seen.values()):
        raise AssertionError("a counter skipped or repeated a value")
    return Measured(done / seconds, done)


async def restart(system: System) -> None:
    await system.park_and_restart("sleeper", 1000)
    await asyncio.sleep(SETTLING_SECONDS)


async def restart_and_warm_up(system: System) -> None:
    """The new worker has run this workflow before, but not this run."""
    await restart(system)
    await system.warm_up_parking()


async def wake(system: System) -> Measured:
    began = perf_counter()
    result = await system.wake("sleeper", 7)
    took = perf_counter() - began
    if result != sum(range(1000)) + 7 or await system.steps_executed():
        raise AssertionError(f"the woken run gave {result}, or ran a step again")
    return Measured(1000 * took)


async def resident_kilobytes(system: System, probe: str) -> float:
    """At rest, and then just after one run, so that the workflow's code is loaded either way."""
    await asyncio.sleep(2.5)
    await system.park(probe, 0)
    if await system.wake(probe, 1) != 1:
        raise AssertionError("a parked run gave a wrong result")
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_info().rss for process in processes) / 1000


async def parked(system: System) -> Measured:
    before = await resident_kilobytes(system, "before")
    runs, _ = await repeat(lambda n: system.park(f"p{n}", 0), 10_000, 100)
    await system.until_parked([f"p{n}" for n in range(runs)])
    added = await resident_kilobytes(system, "after") - before
    if await system.wake("p0", 7) != 7:
        raise AssertionError("a parked run gave a wrong result")
    return Measured(added / runs)


async def cold(system: System) -> Measured:
    return Measured(1000 * await system.cold_seconds())


async def first_run(system: System) -> Measured:
    """Like `cold`, but always in this process, so it leaves out the start of Python."""
    return Measured(1000 * await System.cold_seconds(system))


async def check(system: System) -> Measured:
    return Measured(1000 * system.check_seconds())


async def nothing(system: System) -> None:
    pass


WORKLOADS = {
    "chain": Workload(chain, "steps/s", warm_up),
    "many": Workload(many, "runs/s", warm_up),
    "latency": Workload(latency, "ms", warm_up, lower_is_better=True),
    "fanout": Workload(fanout, "steps/s", warm_up),
    "entity-1": Workload(partial(entity, 1), "ops/s", warm_up_entities),
    "entity-100": Workload(partial(entity, 100), "ops/s", warm_up_entities),
    "wake": Workload(wake, "ms", restart, lower_is_better=True),
    "wake-warm": Workload(wake, "ms", restart_and_warm_up, lower_is_better=True),
    "many-models": Workload(partial(many, models=True), "runs/s", warm_up_models),
    "latency-models": Workload(
        partial(latency, models=True), "ms", warm_up_models, lower_is_better=True
    ),
    "parked": Workload(parked, "KB/run", warm_up, lower_is_better=True),
    "cold": Workload(cold, "ms", nothing, lower_is_better=True),
}
COMPARED = list(WORKLOADS)
# These run only when they are named. Each exercises a part of Ripresa that those above do not.
WORKLOADS |= {
    "crowd": Workload(partial(many, at_once=500), "runs/s", warm_up),
    "chain-threads": Workload(chain, "steps/s", warm_up_threads),
    "many-threads": Workload(many, "runs/s", warm_up_threads),
    "fanout-threads": Workload(fanout, "steps/s", warm_up_threads),
    "helpers": Workload(helpers, "steps/s", warm_up_helpers),
    "first-run": Workload(first_run, "ms", nothing, lower_is_better=True),
    "check": Workload(check, "ms", nothing, lower_is_better=True),
}
