"""The DBOS workflows. As a program: `URL chain N`, or `URL park N ID`."""

import asyncio
import os
import sys
import time

from dbos import DBOS, SetWorkflowID

executed = [0]
waiting = set()


def launch(url, poll_seconds=1.0):
    """On SQLite a signal is noticed by a poll, which costs a query for each parked run."""
    config = {"name": "benchmark", "application_version": "1", "system_database_url": url}
    quiet = {"enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={**config, **quiet, "notification_listener_polling_interval_sec": poll_seconds})
    DBOS.launch()


@DBOS.step()
def plain_step(i):
    executed[0] += 1
    return {"i": i}


@DBOS.step()
async def async_step(i):
    return {"i": i}


def steps(n):
    return sum(plain_step(i)["i"] for i in range(n))


@DBOS.workflow()
def one_by_one(n):
    return steps(n)


@DBOS.workflow()
async def all_at_once(n):
    results = await asyncio.gather(*[async_step(i) for i in range(n)])
    return sum(result["i"] for result in results)


@DBOS.workflow()
def steps_then_wait(n):
    total = steps(n)
    waiting.add(DBOS.workflow_id)
    return total + DBOS.recv(timeout_seconds=3600)


@DBOS.workflow()
async def only_wait():
    """Async, since a plain workflow would hold a thread while it waits."""
    waiting.add(DBOS.workflow_id)
    return await DBOS.recv_async(timeout_seconds=3600)


if __name__ == "__main__":
    url, task, count, *id = sys.argv[1:]
    launch(url)
    if task == "chain":
        print(one_by_one(int(count)), flush=True)
    else:
        with SetWorkflowID(id[0]):
            DBOS.start_workflow(steps_then_wait, int(count))
        while not waiting:
            time.sleep(0.05)
        time.sleep(0.2)  # for the wait to be recorded
    os._exit(0)
