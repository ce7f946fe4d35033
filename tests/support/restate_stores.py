"""Using stores on Restate from a test."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps

import aiohttp

from ripresa.store.locations import open_store
from ripresa.store.restate.location import parse
from ripresa.store.restate.wire import SERVICES


def in_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@asynccontextmanager
async def opened(*urls):
    async with AsyncExitStack() as stack:
        stores = []
        for url in urls:
            stores.append(await open_store(url))
            stack.push_async_callback(stores[-1].close)
        yield stores if len(urls) > 1 else stores[0]


async def http(method, url, **options):
    async with aiohttp.request(method, url, raise_for_status=True, **options) as response:
        return await response.read()


async def take_all_shards(store):
    """Have this process serve every shard, although another is alive."""
    deployment, registry = store._link.deployment, await store._link.deployment.registry()
    for number in range(SERVICES):
        await deployment._take(number, registry[store._link.location.service_of(number)])


async def whole_log(store, key):
    pages = [await store.read(key)]
    while pages[-1].more:
        pages.append(await store.read(key, pages[-1].rows[-1][0]))
    return [data for page in pages for _, data in page.rows]


async def rows(restate, url, table, columns, test="true"):
    column = "service_name" if table == "state" else "target_service_name"
    ours = f"{column} LIKE '{parse(url).service}.%'"
    query = f"SELECT {columns} FROM {table} WHERE {ours} AND {test}"
    return await asyncio.to_thread(restate.sql, query)


async def until_no_state(restate, url):
    """But for what an empty store keeps."""
    async with asyncio.timeout(20):
        while await rows(restate, url, "state", "key", "key !~ '^(meta|ledger)$'"):
            await asyncio.sleep(0.05)
