"""What a store on Restate answers when something changes that its process has not heard of."""

from unittest.mock import patch

import pytest
from support.restate_stores import in_loop, opened, take_all_shards, whole_log

from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit, DumpedInstance, Query

HEAD = Head("w", "running", "replay", 1.0, 1.0)
RUNS = Query(kind="run")


async def listed(store):
    return [each.key for each in await store.search(RUNS, 0)] == ["run/r"]


async def got(store):
    return [each.version for each in await store.get(["run/r"], 0)] == [1]


async def read(store):
    return await whole_log(store, "run/r") == [b"entry"]


async def mailed(store):
    return [data for _, data in (await store.inbox("run/r")).rows] == [b"message"]


async def dumped(store):
    return [it.key async for it in store.dump() if isinstance(it, DumpedInstance)] == ["run/r"]


@pytest.mark.parametrize("finds_it", [listed, got, read, mailed, dumped])
@in_loop
async def test_a_process_that_lost_its_shards_unawares_finds_a_new_commit(restate, finds_it):
    url = restate.new_store()
    with (
        patch("ripresa.store.restate.link._UPKEEP_SECONDS", 3600),
        patch("ripresa.store.restate.shard.shard._TRUSTED_SECONDS", 3600),
        patch("ripresa.store.restate.shard.session._SESSION_SECONDS", 0.2),
    ):
        async with opened(url, url) as (former, current):
            assert not await finds_it(former)
            await take_all_shards(current)
            # The session stays open, so the commit is in its journal and not yet in the state.
            with patch("ripresa.store.restate.shard.session._SESSION_SECONDS", 3600):
                sends = [("run/r", b"message")]
                commit = Commit("run/r", ABSENT, 1, HEAD, [b"entry"], sends=sends)
                assert await current.commit([commit]) == [True]
            assert await finds_it(former)
