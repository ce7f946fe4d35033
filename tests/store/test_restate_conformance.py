"""The store on Restate keeps the contract, whether its own process serves the shards or another."""

import pytest

from ripresa.store.locations import open_store
from ripresa.testing import conformance


@pytest.mark.parametrize("check", conformance.CHECKS + conformance.SHARING_CHECKS)
def test_a_process_that_serves_the_shards(check, restate):
    url, stores = restate.new_store(), []

    async def open():
        stores.append(await open_store(url))
        return stores[-1]

    conformance.verify(check, conformance.Backend(open, sabotage=lambda: stores[0].close()))


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_a_process_that_reaches_them_through_another(check, restate):
    url, stores = restate.new_store(), []

    async def open():
        stores.append(await open_store(url))
        return stores[-1]

    async def through_another(_, backend):
        store = await open()
        try:
            await check(store, backend)
        finally:
            await store.close()

    backend = conformance.Backend(open, sabotage=lambda: stores[1].close())
    conformance.verify(through_another, backend)
