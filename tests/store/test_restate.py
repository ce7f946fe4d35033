"""What is particular to the store on Restate."""

import asyncio
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import count
from unittest.mock import patch

import aiohttp
import pytest
from support.restate_stores import in_loop, opened, rows, take_all_shards, until_no_state, whole_log

from ripresa.protocol.errors import Unreachable
from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit, DumpedInstance, DumpedMessage, Query
from ripresa.store.locations import open_store
from ripresa.store.restate import wire
from services.base import free_ports
from services.restate import Restate

HEAD = Head("w", "running", "replay", 1.0, 1.0)
# Keys on four different shards.
KEYS = list({wire.shard_of(key): key for key in (f"run/{n}" for n in range(50))}.values())[:4]

# Serves the store, and prints each version of run/r as it is acknowledged.
WRITER = """
import asyncio, itertools, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import Commit
from ripresa.store.locations import open_store

async def main():
    store = await open_store(sys.argv[1])
    await store.renew("writer", store.now())
    head = Head("w", "running", "replay", 1.0, 1.0)
    for at in itertools.count():
        mail = [(key, b"%d" % at) for key in sys.argv[2:] if at % 10 == 0]
        commit = Commit("run/r", at, at + 1, head, [b"%d" % at], sends=mail, holder="writer")
        assert await store.commit([commit]) == [True]
        print(at + 1, flush=True)

asyncio.run(main())
"""

LOADER = """
import asyncio, os, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import DumpedInstance
from ripresa.store.locations import open_store

async def items():
    for n in range(5000):
        yield DumpedInstance(f"run/{n}", 1, Head("w", "running", "replay", 1.0, 1.0))
    os._exit(9)

async def main():
    await (await open_store(sys.argv[1])).load(items())

asyncio.run(main())
"""


@pytest.fixture
def url(restate):
    return restate.new_store()


async def mail(store, key):
    return [data for _, data in (await store.inbox(key)).rows]


@in_loop
async def test_a_search_pages_through_all_shards_and_finds_a_rare_match(url):
    heads = {
        f"run/{n}": Head("rare" if n == 7 else "w", "waiting", "replay", float(n), 0.0)
        for n in range(1500)
    }
    async with opened(url) as store:
        await store.commit([Commit(key, ABSENT, 1, head) for key, head in heads.items()])
        rare = await store.search(Query(kind="run", name="rare"), 0)
        newest = await store.search(Query(kind="run", limit=1200), 0)
    assert [each.key for each in rare] == ["run/7"]
    assert [each.key for each in newest] == list(heads)[::-1][:1200]


@in_loop
async def test_whoever_sees_a_commit_finds_its_mail_on_other_shards(url):
    sender, *others = KEYS

    async def write(store):
        for at in range(25):
            sends = [(key, b"") for key in others]
            await store.commit([Commit(sender, at, at + 1, HEAD, sends=sends)])

    async with opened(url, url) as (reader, writer):
        writing, version = asyncio.create_task(write(writer)), 0
        while version < 25:
            version = sum(each.version for each in await reader.get([sender], 0))
            assert len(await mail(reader, others[version % 3])) >= version
        await writing


@in_loop
async def test_large_values_come_back_and_leave_nothing_behind(url, restate):
    sender, recipient, *_ = KEYS
    large, many = random.Random(1).randbytes(40 << 20), [bytes([n]) * 5000 for n in range(200)]
    head = Head("w", "running", "replay", 1.0, 1.0, summary="s" * 100_000)
    async with opened(url) as store:
        sends = [(recipient, large[:100_000])]
        await store.commit([Commit(sender, ABSENT, 1, head, [*many, large], sends=sends)])
        assert await whole_log(store, sender) == [*many, large]
        assert (await store.get([sender], 0))[0].head == head
        ((position, message),) = (await store.inbox(recipient)).rows
        assert message == large[:100_000]
        taken = Commit(recipient, ABSENT, ABSENT, None, consumed=[position])
        assert all(await store.commit([Commit(sender, 1, ABSENT, None), taken]))
        await until_no_state(restate, url)
    assert await rows(restate, url, "sys_invocation", "id", "status = 'completed'") == []


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
@in_loop
async def test_another_process_takes_over_with_all_that_was_acknowledged(url, restate, fault):
    command = [sys.executable, "-c", WRITER, url, *KEYS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            for _ in range(45):
                acknowledged = int(writer.stdout.readline())
            writer.send_signal(fault)
            # An operator's cancel must not undo what the interrupted invocations hold either.
            for each in await rows(restate, url, "sys_invocation", "id"):
                cancel = f"http://{restate.admins[0]}/invocations/{each['id']}/cancel"
                async with aiohttp.request("PATCH", cancel):
                    pass
            async with opened(url) as store:
                (found,) = await store.get(["run/r"], store.now())
                assert found.holder == (None if fault == signal.SIGKILL else "writer")
                written = [b"%d" % at for at in range(found.version)]
                assert await whole_log(store, "run/r") == written
                for key in KEYS:
                    assert await mail(store, key) == written[::10]
        finally:
            writer.kill()
        assert found.version >= max([acknowledged, *map(int, writer.stdout)])


@in_loop
async def test_processes_that_serve_in_turn_use_nothing_stale(url):
    async with opened(url, url) as stores:
        for at in range(6):
            await take_all_shards(stores[at % 2])
            for version in (2 * at, 2 * at + 1):
                commit = Commit("run/r", version, version + 1, HEAD, [b"%d" % version])
                assert await stores[version % 2].commit([commit]) == [True]
        assert await whole_log(stores[0], "run/r") == [b"%d" % n for n in range(12)]


@in_loop
async def test_processes_that_register_at_once_each_work_alone_afterwards(url):
    stores = await asyncio.gather(*(open_store(url) for _ in range(3)))
    for store in stores:
        await store.post("run/r", [b""])
        found = await mail(store, "run/r")
        await store.close()
    assert len(found) == 3


@in_loop
async def test_the_inbox_of_a_worker_that_is_gone_is_emptied(url):
    async with opened(url) as store:
        await store.renew("here", store.now())
        for worker in ("here", "gone"):
            await store.post(f"worker/{worker}", [b"reply"])
        await store.claim("here", store.now(), 1)
        await store.renew("here", store.now())
        assert await mail(store, "worker/here") == [b"reply"]
        assert await mail(store, "worker/gone") == []


@in_loop
async def test_deadlines_follow_the_server_s_clock(url):
    true_time = time.time
    with patch("time.time", lambda: true_time() - 500):
        async with opened(url) as store:
            assert abs(store.now() - true_time()) < 5


@in_loop
async def test_a_store_outlasts_its_server_and_skips_a_dead_node(restate, tmp_path):
    (dead,) = free_ports(1)
    with Restate(tmp_path) as server, patch.dict("os.environ", server.environment):
        async with opened(server.new_store().replace("//", f"//127.0.0.1:{dead},")) as store:
            await store.renew("a", long_ago := store.now() - 100)
            assert await store.commit([Commit("run/r", ABSENT, 1, HEAD, [b"kept"], holder="a")])
            server.kill()
            with pytest.raises(Unreachable):
                await store.renew("b", long_ago)
            server.start()
            assert await whole_log(store, "run/r") == [b"kept"]
            with patch("ripresa.store.restate.presence._GRACE_SECONDS", 3600):
                assert await store.claim("b", store.now(), 10) == []  # it has time to come back


@in_loop
async def test_a_request_that_arrives_twice_applies_once(url):
    async with opened(url) as store:
        shard, post = wire.shard_of("run/r"), wire.Post([("run/r", b"once")])
        request = wire.Request(shard, post, "someone", 1, 1, store.now())
        for _ in range(2):
            assert await store._link._send([request], type(None)) == [None]
        stale = wire.Request(shard, post, "someone else", 1, 1, store.now() - 3600)
        assert "too old" in str(await store._link._send([stale], type(None)))
        assert await mail(store, "run/r") == [b"once"]


@in_loop
async def test_workers_share_the_shards_and_hear_of_each_others_mail(url):
    async with opened(url, url, url) as stores:
        for n, store in enumerate(stores):
            await store.claim(str(n), store.now(), 1)
        async with asyncio.timeout(60):
            first, *others = (store._link.deployment.servers for store in stores)
            while sorted(Counter(first).values()) != [4, 4, 4] or others != [first, first]:
                await asyncio.sleep(0.1)
            with patch("ripresa.store.restate.store._IDLE_SECONDS", 3600):
                for key in KEYS:
                    waiting = asyncio.create_task(stores[0].wait_for_news())
                    await stores[1].post(key, [b""])
                    await waiting
                    assert key in await stores[0].claim("0", store.now(), 10)


@in_loop
async def test_a_busy_process_is_not_asked_for_news_before_every_look(url):
    async with opened(url, url) as (_, store), asyncio.timeout(60):
        events, counts = [], count(0, 100)

        async def watch(shard, seen):
            events.append("asked")
            return next(counts)

        with (
            patch.object(store._link, "watch", watch),
            patch.object(store._link.news, "ring", lambda at_once: events.append("looked")),
        ):
            while events.count("asked") < 3:
                await store.wait_for_news()
    assert events[:14] == ["asked", "looked", "asked", *["looked"] * 10, "asked"]


@in_loop
async def test_a_process_that_closes_turns_waiting_requests_away(url):
    store, is_waiting = await open_store(url), asyncio.Event()

    async def never_start(shard, again):
        is_waiting.set()
        await asyncio.Future()

    with patch.object(store._link, "start_session", never_start):
        answer = store._link._shards[0].take(wire.Request(0, wire.Ping(), "other", 1, 1, 0.0))
        await is_waiting.wait()
        await store.close()
    assert isinstance(answer.result(), Unreachable)


@in_loop
async def test_each_of_restates_24_partitions_has_a_shard(url, restate):
    async with opened(url) as store:
        await store.commit([Commit(f"run/{n}", ABSENT, 1, HEAD) for n in range(300)])
        await store.search(Query(kind="run"), 0)
    found = await rows(restate, url, "state", "DISTINCT service_key, partition_key")
    partitions = {row["service_key"]: row["partition_key"] * 24 >> 64 for row in found}
    assert [partitions[key] for key in wire.OBJECT_KEYS] == list(range(24))


@in_loop
async def test_a_dump_under_load_has_every_token_once(url):
    """Each key passes the messages that it gets to the next, so their number never changes."""

    async def pass_on(store, key, to):
        for version in count(1):
            page = (await store.inbox(key)).rows
            consumed, sends = [at for at, _ in page], [(to, data) for _, data in page]
            await store.commit([Commit(key, version, version + 1, HEAD, (), consumed, sends)])

    tokens = [key.encode() for key in KEYS]
    async with opened(url, url) as stores:
        await stores[0].commit([Commit(k, ABSENT, 1, HEAD, sends=[(k, k.encode())]) for k in KEYS])
        ring = [
            asyncio.create_task(pass_on(stores[n % 2], key, KEYS[n - 1]))
            for n, key in enumerate(KEYS)
        ]
        versions = [0]
        for store in stores:
            async with asyncio.timeout(60):  # the ring goes on after a dump has paused it
                while sum(it.version for it in await store.get(KEYS, 0)) <= versions[-1]:
                    await asyncio.sleep(0.01)
            items = [item async for item in store.dump()]
            assert sorted(it.data for it in items if type(it) is DumpedMessage) == sorted(tokens)
            versions.append(sum(it.version for it in items if type(it) is DumpedInstance))
        assert all(task.cancel() for task in ring)
    assert versions[1] < versions[2]


@in_loop
async def test_nothing_is_seen_of_a_load_whose_process_was_killed(url):
    assert subprocess.run([sys.executable, "-c", LOADER, url], timeout=120).returncode == 9

    async def items():
        yield DumpedInstance("run/new", 1, HEAD)

    async with opened(url) as store:
        assert await store.search(Query(kind="run"), 0) == []
        await store.load(items())
        assert [item.key async for item in store.dump()] == ["run/new"]
