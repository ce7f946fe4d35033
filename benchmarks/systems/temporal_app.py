"""The Temporal workflows. As a program it is a worker for the server at the given address."""

import asyncio
import signal
import sys
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.systems.processes import eventually

QUEUE = "benchmark"
LIMIT = timedelta(minutes=1)
executed = [0]


@activity.defn
async def step(i: int) -> dict:
    executed[0] += 1
    return {"i": i}


def take(i):
    # Not a local activity, whose result is not saved after each step.
    return workflow.execute_activity(step, i, start_to_close_timeout=LIMIT)


async def steps(n):
    return sum([(await take(i))["i"] for i in range(n)])


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, n: int) -> int:
        return await steps(n)


@workflow.defn(name="fanout")
class Fanout:
    @workflow.run
    async def run(self, n: int) -> int:
        return sum(result["i"] for result in await asyncio.gather(*map(take, range(n))))


@workflow.defn(name="probe")
class Probe:
    @workflow.run
    async def run(self, _: int) -> int:
        return executed[0]


@workflow.defn(name="park")
class Park:
    total = value = None

    @workflow.run
    async def run(self, n: int) -> int:
        self.total = await steps(n)
        await workflow.wait_condition(lambda: self.value is not None)
        return self.total + self.value

    @workflow.signal
    def go(self, value: int) -> None:
        self.value = value

    @workflow.query
    def waits(self) -> bool:
        return self.total is not None


async def connect(address):
    return await eventually(lambda: Client.connect(address), RuntimeError)


async def serve(address):
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with Worker(
        await connect(address),
        task_queue=QUEUE,
        workflows=[Chain, Fanout, Park, Probe],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),  # quicker than its default
        max_concurrent_workflow_task_polls=16,
        max_concurrent_activity_task_polls=16,
    ):
        print("serving", flush=True)
        await stopped.wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
