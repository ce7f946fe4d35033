"""The S3 store claims, searches, dumps, loads and migrates more than it reads or writes at once."""

import asyncio
import random
import subprocess
import sys
from contextlib import aclosing

import pytest
from msgspec.structs import replace

pytest.importorskip("slatedb", reason="the s3 extra is not installed")

from formats import dumps
from support.s3_stores import marker_of, opened, runs

from ripresa.protocol.errors import Refused, StoreError
from ripresa.protocol.instances import Head
from ripresa.store.contract import (
    ABSENT,
    Commit,
    DumpedEntry,
    DumpedInstance,
    DumpedMessage,
    Query,
)
from ripresa.store.s3 import (
    agenda,
    claims,
    connect,
    database,
    dumping,
    layout,
    lease,
    loading,
    migration,
    records,
)
from ripresa.store.s3.bucket import Bucket

HEAD = Head("w", "waiting", "replay", 1.0, 1.0)

LOADER = """
import asyncio, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import DumpedEntry, DumpedInstance, DumpedMessage
from ripresa.store.s3 import connect, loading

loading._ITEMS_AT_ONCE = 20

async def items():
    for n in range(10**9):
        head = Head("w", "waiting", "replay", 1.0, 1.0, labels={"n": str(n)})
        yield DumpedInstance(f"run/{n}", 1, head, 5.0)
        yield DumpedEntry(f"run/{n}", b"entry")
        yield DumpedMessage(f"run/{n}", b"message")
        if n == 100:
            print("half way", flush=True)

async def main():
    await (await connect(sys.argv[1])).load(items())

asyncio.run(main())
"""


@pytest.fixture
def url(seaweed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    return seaweed.new_store()


@pytest.fixture
def rows_read(monkeypatch):
    """The key of each row that a scan or a lookup has read."""
    keys, scan, get = [], database.Database.scan, database.Database.get

    async def counting_scan(*arguments, **options):
        async for row in scan(*arguments, **options):
            keys.append(row[0])
            yield row

    async def counting_get(self, key, size=0):
        keys.append(key)
        return await get(self, key, size)

    monkeypatch.setattr(database.Database, "scan", counting_scan)
    monkeypatch.setattr(database.Database, "get", counting_get)
    return keys


def due(key, at, **fields):
    return Commit(key, ABSENT, 1, replace(HEAD, **fields), wake_at=at)


async def stream(items):
    for item in items:
        yield item


async def dump_of(store):
    return [item async for item in store.dump()]


async def rows_of(store):
    return [key async for key, _ in store._database.scan(b"a", b"z", 1000)]


def some_runs(count):
    items = []
    for n in range(count):
        items.append(DumpedInstance(f"run/{n:03}", n + 1, replace(HEAD, labels={"n": str(n)}), 5.0))
        items += [DumpedEntry(f"run/{n:03}", b"%d" % entry) for entry in range(n % 12 + 1)]
    return items


@runs
async def test_claims_keep_their_order_across_reopenings(url, monkeypatch):
    monkeypatch.setattr(records, "_CACHE_BYTES", 3000)
    monkeypatch.setattr(agenda, "_LANE_KEYS", 2)
    monkeypatch.setattr(claims, "_LANE_ROWS", 2)
    monkeypatch.setattr(claims, "_SURVEY_ROWS", 3)
    pick, waiting, versions, now = random.Random(3), {}, {}, 10.0

    async def commit(store, plans):
        made = [
            Commit(key, versions.get(key, ABSENT), versions.get(key, 0) + 1, head, wake_at=at)
            for key, (head, at) in plans.items()
        ]
        assert all(await store.commit(made))
        versions.update({each.key: each.version for each in made})
        waiting.update(plans)

    def plan():
        head = replace(HEAD, priority=pick.choice([-1, 0, 0, 2]), group=pick.choice("ab"))
        head = replace(head, needs=pick.choice(["", "", "gpu"]))
        head = replace(head, status=pick.choice(["pending", "waiting"]))
        return head, now + pick.uniform(-9, pick.choice([0, 200]))

    def rank_in_group(key):
        return waiting[key][0].status == "pending", waiting[key][1]

    for _ in range(4):
        async with opened(url) as store:
            for _ in range(25):
                now += pick.choice([0, 1, 40])
                await commit(store, {f"run/{pick.randrange(150)}": plan() for _ in range(8)})
                offers, limit = pick.choice([None, []]), pick.randrange(8)
                claimable = {
                    key: head
                    for key, (head, at) in waiting.items()
                    if at <= now and (offers is None or not head.needs)
                }
                keys = await store.claim("a", now, limit, offers=offers)
                assert len(keys) == min(limit, len(claimable))
                for key in keys:
                    head = claimable[key]
                    assert head.priority == max(each.priority for each in claimable.values())
                    group = [
                        other
                        for other, it in claimable.items()
                        if (it.priority, it.group) == (head.priority, head.group)
                    ]
                    assert key == min(group, key=rank_in_group)
                    del claimable[key]
                await commit(store, {key: plan() for key in keys})


@runs
async def test_a_claim_reads_only_the_front_of_a_backlog(url, rows_read):
    async with opened(url) as store:
        await store.commit([due(f"run/bulk-{n}", 1.0 + n, group="bulk") for n in range(3000)])
        await store.commit([due(f"run/gpu-{n}", 1.0, needs="gpu", priority=9) for n in range(3000)])
        await store.commit([due("run/urgent", 9e3, priority=1), due("run/small", 9e3, group="z")])
    async with opened(url) as store:
        rows_read.clear()
        assert await store.claim("a", 1e4, 1, offers=[]) == ["run/urgent"]
        assert set(await store.claim("a", 1e4, 2, offers=[])) == {"run/bulk-0", "run/small"}
        assert len(rows_read) < 300
        rest = await store.claim("a", 1e4, 5000, offers=[])
        assert rest == [f"run/bulk-{n}" for n in range(1, 3000)]


@runs
async def test_more_groups_and_mail_than_one_claim_reads_are_all_found(url, monkeypatch):
    monkeypatch.setattr(claims, "_SURVEY_ROWS", 2)
    monkeypatch.setattr(claims, "_SURVEY_PAGES", 2)
    monkeypatch.setattr(claims, "_COLD_RECORDS", 3)
    keys = [f"run/{n}" for n in range(30)]
    async with opened(url) as store:
        await store.commit([due(key, 1.0, group=key) for key in keys[:14]])
        await store.commit([due(keys[14], 1.0, priority=1, group="z")])
        await store.commit([replace(due(key, None), sends=[(key, b"")]) for key in keys[15:]])
    async with opened(url) as store:
        assert await store.claim("a", 5.0, 1) == [keys[14]]
        found = {key for _ in range(5) for key in await store.claim("a", 5.0, 100)}
        assert found == set(keys) - {keys[14]}


@runs
async def test_a_claim_that_fails_half_way_holds_nothing(url, monkeypatch):
    monkeypatch.setattr(claims, "_SURVEY_ROWS", 2)

    async def fail(lane):
        raise StoreError("the read failed")

    async with opened(url) as store:
        await store.commit([due(f"run/{n}", 1.0 + n) for n in range(5)])
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="the read failed"):
            patch.setattr(store._claims, "_read_on", fail)
            await store.claim("a", 10.0, 5)
        assert await store.claim("a", 10.0, 5) == [f"run/{n}" for n in range(5)]


@runs
async def test_a_search_for_two_labels_costs_what_the_rarer_does(url, rows_read):
    def run(n):
        labels = {"tenant": "a", **({"order": "7"} if n % 1000 == 7 else {})}
        return due(f"run/{n}", None, created_at=float(n), labels=labels, name="xy"[n // 2000])

    async with opened(url) as store:
        await store.commit([run(n) for n in range(3000)])
        rows_read.clear()
        query = Query(kind="run", name="x", labels={"tenant": "a", "order": "7"}, limit=10)
        assert [each.key for each in await store.search(query, 0)] == ["run/1007", "run/7"]
        assert len(rows_read) < 200


@runs
async def test_a_slow_dump_outlasts_the_compaction_of_what_it_reads(url, monkeypatch):
    monkeypatch.setattr(dumping, "_RECORDS_AT_ONCE", 5)
    monkeypatch.setattr(dumping, "_ROWS_AT_ONCE", 4)
    monkeypatch.setattr(database, "_CACHE_BYTES", 1)
    monkeypatch.setattr(database, "_TABLE_BYTES", 1)  # Each write of many becomes a table.
    for name in ("manifest_poll_interval", "compactor_options.poll_interval"):
        monkeypatch.setitem(database._SETTINGS, name, "100ms")
    items, objects = some_runs(40), Bucket(url).for_objects()

    def tables():
        return len(objects.list(f"{lease.DATABASE}/compacted").collect())

    async with opened(url) as store, aclosing(store.dump()) as dump:
        await store.load(stream(items))
        first = await anext(dump)
        instances = [each for each in items if isinstance(each, DumpedInstance)]
        assert all(await store.commit([Commit(it.key, it.version, 0, None) for it in instances]))
        # No more than 16 tables may wait for compaction, so these writes cannot end without it.
        for _ in range(20):
            await store._database.write_much({b"z": b""})
        assert tables() > 20
        assert [first, *[item async for item in dump]] == items
        assert await dump_of(store) == []


@runs
async def test_a_dump_reports_a_missing_entry(url):
    async with opened(url) as store:
        await store.commit([Commit("run/r", ABSENT, 1, HEAD, [b"a", b"b", b"c"])])
        log = await store._log("run/r")
        await store._database.write({log.row_key(log.first + 1): None})
        with pytest.raises(StoreError, match="the log of run/r is damaged"):
            await dump_of(store)


@runs
async def test_logs_and_inboxes_are_loaded_across_writes(url, monkeypatch):
    monkeypatch.setattr(loading, "_ITEMS_AT_ONCE", 7)
    items = some_runs(20)
    mail = [DumpedMessage(f"run/00{n % 2}", b"%d" % n) for n in range(30)]
    async with opened(url) as store:
        await store.load(stream([*mail[:15], *items, *mail[15:]]))
    async with opened(url) as store:
        assert await dump_of(store) == [*mail[::2], *mail[1::2], *items]
        assert len(await store.claim("a", 5.0, 100)) == 20
        (found,) = await store.search(Query(kind="run", labels={"n": "11"}), 0)
        assert await store.commit([Commit(found.key, 12, 13, HEAD, [b"next"])]) == [True]
        assert len((await store.read(found.key)).rows) == 13


@runs
async def test_a_load_that_is_killed_leaves_no_rows(url):
    with subprocess.Popen([sys.executable, "-c", LOADER, url], stdout=subprocess.PIPE) as loader:
        said = loader.stdout.readline()
        loader.kill()
    assert said == b"half way\n"
    async with opened(url) as store:
        assert await rows_of(store) == [layout.COUNTER]
        await store.load(stream(some_runs(3)))
    async with opened(url) as store:
        assert await dump_of(store) == some_runs(3)


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
@runs
async def test_a_load_that_stops_after_many_writes_is_never_seen(url, monkeypatch, error):
    monkeypatch.setattr(loading, "_ITEMS_AT_ONCE", 20)

    async def items(store):
        for item in some_runs(30):
            yield item
        with pytest.raises(StoreError, match="is being loaded"):
            await store.get(["run/000"], 0)
        raise error

    async with opened(url) as store:
        with pytest.raises(error):
            await store.load(items(store))
        assert await store.get(["run/000"], 0) == []
        assert await rows_of(store) == [layout.COUNTER]
        await store.load(stream(some_runs(3)))
        assert await dump_of(store) == some_runs(3)


@runs
async def test_a_dump_that_is_out_of_order_is_refused(url):
    async with opened(url) as store:
        with pytest.raises(Refused, match="an entry of run/000 that does not follow its instance"):
            await store.load(stream([*some_runs(2), DumpedEntry("run/000", b"late")]))
        assert await dump_of(store) == []


@pytest.mark.usefixtures("url")
@runs
async def test_a_migration_that_was_interrupted_is_finished(seaweed, monkeypatch):
    monkeypatch.setattr(migration, "_ROWS_AT_ONCE", 3)
    whole, broken = (dumps.load_s3(seaweed, dumps.read("s3-1.tar.gz")) for _ in range(2))
    write, writes = database.Database.write_much, []

    async def write_once(self, changes):
        if writes:
            raise StoreError("interrupted")
        writes.append(await write(self, changes))

    assert marker_of(broken)["ripresa_store_format"] == 1
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="interrupted"):
        patch.setattr(database.Database, "write_much", write_once)
        await connect(broken)
    assert marker_of(broken)["ripresa_store_format"] == 2  # which shuts out the release
    async with opened(whole) as reference, opened(broken) as store:
        items = await dump_of(store)
        assert items == await dump_of(reference)
        assert await rows_of(store) == await rows_of(reference)
        instances = [each for each in items if isinstance(each, DumpedInstance)]
        held = {each.key for each in instances if each.held}
        timed = {each.key for each in instances if each.wake_at is not None}
        assert held and timed
        assert held | timed <= set(await store.claim("a", 1e12, 1000))
