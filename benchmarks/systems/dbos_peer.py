"""DBOS. Its file is switched to WAL first, which is quicker than the journal that it ships with."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

from dbos import DBOS


@DBOS.step()
def plain_step(i):
    return {"i": i}


@DBOS.step()
async def async_step(i):
    return {"i": i}


@DBOS.workflow()
def one_by_one(n):
    total = 0
    for i in range(n):
        total += plain_step(i)["i"]
    return total


@DBOS.workflow()
async def all_at_once(n):
    results = await asyncio.gather(*[async_step(i) for i in range(n)])
    return sum(result["i"] for result in results)


class Dbos:
    def __init__(self, threads):
        self._threads = threads

    async def chain(self, n):
        # Its plain workflows are quicker than its async ones, by far more than this hop costs.
        return await asyncio.wrap_future(self._threads.submit(one_by_one, n))

    async def fanout(self, n):
        return await all_at_once(n)


@asynccontextmanager
async def opened(database, folder):
    path = folder / "dbos.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    DBOS(
        config={
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": f"{database}:///{path}",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    await asyncio.to_thread(DBOS.launch)
    with ThreadPoolExecutor(100) as threads:
        yield Dbos(threads)
    await asyncio.to_thread(DBOS.destroy)
