"""What a store on Restate answers when something changes that its process has not heard of."""

from unittest.mock import patch

import pytest
from msgspec import structs
from support.restate_stores import in_loop, opened, take_all_shards, whole_log

from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit, DumpedInstance, Query
from ripresa.store.restate import listing, wire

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


@in_loop
async def test_a_worker_claims_at_once_from_the_shards_that_a_new_worker_took(restate):
    url, keys = restate.new_store(), [f"run/{n}" for n in range(100)]
    with (
        patch("ripresa.store.restate.link._UPKEEP_SECONDS", 3600),
        patch("ripresa.store.restate.link._STUCK_SECONDS", 15),
        patch("ripresa.store.restate.shard.shard._TRUSTED_SECONDS", 3600),
    ):
        async with opened(url, url) as (first, second):
            assert await first.claim("w", 5.0, 100) == []
            await second._link.deployment.repair(wants_share=True)
            assert first._link.deployment.servers == second._link.deployment.servers
            assert len(set(first._link.deployment.servers)) == 2
            await second.commit([Commit(key, ABSENT, 1, HEAD, wake_at=1.0) for key in keys])
            assert sorted(await first.claim("w", 5.0, 100)) == sorted(keys)


@in_loop
async def test_a_claim_leaves_what_has_come_to_need_another_worker_since_its_peek(restate):
    async with opened(restate.new_store()) as store:
        await store.commit([Commit("run/r", ABSENT, 1, HEAD, wake_at=1.0)])
        ask_each = store._link.ask_each

        async def change_before_hold(operations, shape):
            if any(isinstance(each, wire.Hold) for each in operations.values()):
                head = structs.replace(HEAD, needs="gpu")
                assert await store.commit([Commit("run/r", 1, 2, head, wake_at=1.0)]) == [True]
            return await ask_each(operations, shape)

        with patch.object(store._link, "ask_each", change_before_hold):
            assert await store.claim("w", 5.0, 1, offers=[]) == []
        assert await store.claim("w", 5.0, 1, offers=["gpu"]) == ["run/r"]


@pytest.mark.parametrize("change", ["deleted", "running again"])
@in_loop
async def test_a_page_is_full_and_matches_when_a_large_head_changes_under_it(restate, change):
    failed, search = Head("w", "failed", "replay", 1.0, 1.0, summary="s" * 20_000), listing.search
    after = (ABSENT, None) if change == "deleted" else (2, HEAD)
    async with opened(restate.new_store()) as store:
        await store.commit([Commit(f"run/{name}", ABSENT, 1, failed) for name in "abc"])

        async def change_after_listing(*arguments):
            found = await search(*arguments)
            await store.commit([Commit("run/c", 1, *after)])  # which applies only the first time
            return found

        with patch.object(listing, "search", change_after_listing):
            page = await store.search(Query(kind="run", statuses=["failed"], limit=2), 0)
    assert [each.key for each in page] == ["run/b", "run/a"]
