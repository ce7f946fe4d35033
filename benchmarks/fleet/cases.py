"""The cases. Each yields rows of a label and a figure."""

import asyncio
import random
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.fleet import app
from benchmarks.fleet.fleet import Fleet, expect
from benchmarks.systems.processes import eventually
from ripresa import Runtime

PROGRAMS = Path(__file__).parents[1] / "programs"
CHAIN, SLOW = PROGRAMS / "chain.py", PROGRAMS / "slow.py"

_WARM_UPS = 20
_IDLE_SECONDS = 2.0
_JOIN_SECONDS = 2.0
_STEPS_A_RUN = 200


@dataclass(frozen=True)
class Sizes:
    scale: float
    limited_steps: int

    def of(self, full: int, least: int = 1) -> int:
        return max(round(full * self.scale), least)


async def timed(attempt) -> float:
    began = time.perf_counter()
    await attempt()
    return (time.perf_counter() - began) * 1e3


async def samples(take, count: int) -> list[float]:
    """The pauses between them are uneven, so that no sample keeps in step with a poll."""
    pauses, taken = random.Random(0), []
    for _ in range(_WARM_UPS + count):
        await asyncio.sleep(pauses.uniform(0.002, 0.012))
        taken.append(await take())
    return taken[_WARM_UPS:]


async def milliseconds(attempt, count: int) -> list[float]:
    return await samples(partial(timed, attempt), count)


def spread(taken: list[float]) -> str:
    return f"{median(taken):.1f} ms (p95 {sorted(taken)[len(taken) * 95 // 100]:.1f})"


async def latency(fleet: Fleet, sizes: Sizes):
    async def start_to_result():
        expect(await (await web.start(CHAIN, {"n": 3})).result(), 3)

    web = await fleet.open_web()
    await fleet.start_two_workers()
    yield "start to result", spread(await milliseconds(start_to_result, sizes.of(200, 10)))

    after_idling, cpu, idle_began = [], fleet.cpu_seconds(), time.perf_counter()
    for _ in range(sizes.of(3)):
        await asyncio.sleep(_IDLE_SECONDS)
        after_idling.append(await timed(start_to_result))
    share = (fleet.cpu_seconds() - cpu) / (time.perf_counter() - idle_began)
    yield f"the same after {_IDLE_SECONDS:g} s of idling", f"{median(after_idling):.1f} ms"
    yield "CPU of both workers and the store meanwhile", f"{share:.1%}"

    parked = await fleet.start_many(sizes.of(2000), PROGRAMS / "park.py", {"n": 0})
    waiters = [asyncio.create_task(each.result()) for each in parked]

    async def all_wait():
        return not await web.list(status=("pending", "running"), limit=1)

    await eventually(all_wait)
    taken = await milliseconds(start_to_result, sizes.of(100, 10))
    yield f"the same beside {len(waiters):,} other waiters", spread(taken)
    await asyncio.gather(*(each.signal("go", n) for n, each in enumerate(parked)))
    expect(await asyncio.gather(*waiters), list(range(len(parked))))


async def dbos(fleet: Fleet, sizes: Sizes):
    from benchmarks.fleet import dbos_queue  # Only this case needs the peers' environment.

    def start_to_result(enqueue_and_wait):
        """Its blocking calls are timed inside their thread, so the hop there does not count."""
        began = time.perf_counter()
        expect(enqueue_and_wait(3), 3)
        return (time.perf_counter() - began) * 1e3

    for poll_seconds in dbos_queue.POLL_SECONDS:
        with dbos_queue.two_workers(fleet, poll_seconds) as enqueue_and_wait:
            take = partial(asyncio.to_thread, start_to_result, enqueue_and_wait)
            taken = await samples(take, sizes.of(100, 10))
        yield f"DBOS, its queue polled every {poll_seconds * 1e3:g} ms", spread(taken)


async def remote(fleet: Fleet, sizes: Sizes):
    """A run alternates between two capabilities, so half of its steps are on the other worker."""
    pairs, web = 5, await fleet.open_web()
    left, right = [
        fleet.launch_worker("--only", "pid.any", "--only", f"pid.{side}")
        for side in ("left", "right")
    ]
    await fleet.until_workers_are_up()

    async def pids(apart):
        params = {"n": pairs, "apart": apart}
        return await (await web.start(PROGRAMS / "two_sides.py", params)).result()

    async def together():
        expect(await pids(False) in ([[left, left]] * pairs, [[right, right]] * pairs), True)

    async def apart():
        expect(await pids(True), [[left, right]] * pairs)

    near, far = [median(await milliseconds(each, sizes.of(50, 5))) for each in (together, apart)]
    yield "a step on another worker", f"{(far - near) / pairs:.1f} ms more"


async def urgent(fleet: Fleet, sizes: Sizes):
    """Eight threads work through the backlog. There is room whenever one of their steps ends."""
    fleet.configure_workers('fair_by = "tenant"', "max_threads = 4")
    # An earlier worker has recorded the setting, so the backlog is in its tenant's group at once.
    async with Runtime(app.app, fleet.store, fair_by="tenant"):
        pass
    web, count = await fleet.open_web(), sizes.of(100_000, 2000)
    # Steps of one length would all end together, so a run that just missed them would measure that.
    params = {"tag": "bulk", "seconds": 0.1, "spread": 0.05}
    bulk = await fleet.start_many(count, SLOW, params, labels={"tenant": "big"})
    bulk_ids = {each.id for each in bulk}
    await fleet.start_two_workers()
    await fleet.until_a_step_has_ended()

    for label, options in (
        ("an urgent run", {"priority": 1, "labels": {"tenant": "big"}}),
        ("another tenant's run", {"labels": {"tenant": "small"}}),
    ):
        waits, pauses = [], random.Random(0)
        for n in range(sizes.of(15, 3)):
            await asyncio.sleep(pauses.uniform(0, 0.1))
            tag = f"{options['labels']['tenant']}-{n}"
            asked_at = time.time()
            run = await web.start(SLOW, {"tag": tag, "seconds": 0}, **options)
            expect(await run.result(), tag)
            steps = fleet.steps()
            (began,) = [each.began for each in steps if each.tag == tag]
            ends = [each.ended for each in steps if asked_at < each.ended < began]
            waits.append((began - min(ends, default=asked_at)) * 1e3)
        figure = f"{median(waits):.1f} ms (worst {max(waits):.1f})"
        yield f"{label} behind {count:,}, from room to its step", figure
    expect(len(fleet.steps()) < count, True)  # the backlog has lasted to the end
    for info in await web.list(status="completed"):
        if info.id in bulk_ids:
            expect(await (await web.get(info.id)).result(), "bulk")


async def join(fleet: Fleet, sizes: Sizes):
    """The second worker's time counts from the launch of its process."""
    fleet.configure_workers(f"max_threads = {sizes.of(100, 10)}")
    await fleet.open_web()
    runs = await fleet.start_many(sizes.of(1500, 150), SLOW, {"tag": "slow", "seconds": 0.5})
    fleet.launch_worker()
    await fleet.until_a_step_has_ended()
    launched_at, second = time.time(), fleet.launch_worker()
    expect(await asyncio.gather(*(each.result() for each in runs)), ["slow"] * len(runs))
    steps = fleet.steps()
    expect(len(steps), len(runs))
    at = launched_at + _JOIN_SECONDS
    pids = [each.pid for each in steps if each.began <= at < each.ended]
    figure = f"{pids.count(second) / len(pids):.0%}"
    yield f"a second worker's share of running steps after {_JOIN_SECONDS:g} s", figure


async def limit(fleet: Fleet, sizes: Sizes):
    async def cpu_a_step(count, limited):
        gate = fleet.folder / app.GATE
        gate.unlink(missing_ok=True)
        arrivals = len(fleet.steps()) + count
        params = {"n": _STEPS_A_RUN, "free": _STEPS_A_RUN - limited}
        runs = await fleet.start_many(count, PROGRAMS / "limited.py", params)
        while len(fleet.steps()) < arrivals:
            await asyncio.sleep(0.2)
        cpu = fleet.cpu_seconds()
        gate.touch()
        results = await asyncio.gather(*(each.result() for each in runs))
        expect(results, [sum(range(_STEPS_A_RUN))] * count)
        return (fleet.cpu_seconds() - cpu) / (count * limited) * 1e6

    await fleet.open_web()
    await fleet.start_two_workers()
    few = await cpu_a_step(50, sizes.of(_STEPS_A_RUN, 10))
    yield "CPU a step, 50 runs behind a limit", f"{few:,.0f} µs"
    many = await cpu_a_step(count := sizes.of(5000, 50), sizes.limited_steps)
    yield f"CPU a step, {count:,} runs behind a limit", f"{many:,.0f} µs ({many / few:.1f}x)"


CASES = {case.__name__: case for case in (latency, dbos, remote, urgent, join, limit)}
