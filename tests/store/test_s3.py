"""The S3 store keeps the contract, has one writer, and outlasts kills and outages."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

pytest.importorskip("slatedb", reason="the s3 extra is not installed")

from slatedb.uniffi import DbBuilder
from support.command_line import Outcome, Project
from support.s3_proxy import Proxy
from support.s3_stores import marker_of, opened, runs

from ripresa import Runtime
from ripresa.protocol.errors import Fenced, Refused, StoreError, Unreachable
from ripresa.protocol.instances import Head, Wait
from ripresa.store.contract import ABSENT, Commit, Query
from ripresa.store.s3 import agenda, batch, claims, connect, database, layout, lease, records
from ripresa.store.s3.bucket import Bucket
from ripresa.store.sqlite import SqliteStore
from ripresa.store.uptime import uptime
from ripresa.testing import conformance

HEAD = Head("w", "running", "replay", 1.0, 1.0)
KEY = "run/r"

HOLDER = """
import asyncio, os, signal, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import Commit
from ripresa.store.s3 import connect, lease

lease.BEAT_SECONDS, lease.TAKEOVER_SECONDS = 0.05, 0.6

async def main():
    store, head = await connect(sys.argv[1]), Head("w", "running", "replay", 1.0, 1.0)

    def pause(*_):
        with store._database._lease._writing:
            os.kill(os.getpid(), signal.SIGSTOP)

    signal.signal(signal.SIGUSR1, pause)
    for n in range(10**9):
        await store.commit([Commit("run/r", n, n + 1, head, [b"%d" % n], holder="gone")])
        print(n, flush=True)

asyncio.run(main())
"""


@pytest.fixture
def url(seaweed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    return seaweed.new_store()


@pytest.fixture
def proxy(seaweed, url, monkeypatch):
    with Proxy(seaweed.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@contextmanager
def holder(url):
    """Another process, which has committed for a while and goes on."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, url], **pipes) as process:
        try:
            assert [int(process.stdout.readline()) for _ in range(20)] == list(range(20))
            yield process
        finally:
            process.kill()


def pause(process):
    """Stop a holder between two heartbeats. One that arrived late would show it to be alive."""
    process.send_signal(signal.SIGUSR1)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


async def append(store, version, entry):
    return (await store.commit([Commit(KEY, version, version + 1, HEAD, [entry])]))[0]


async def log_of(store):
    return [entry for _, entry in (await store.read(KEY)).rows]


async def until_it(store, *, fails):
    """Whether reads fail, and with what."""
    async with asyncio.timeout(30):
        while True:
            try:
                await store.claim("a", 0, 1)
                if not fails:
                    return None
            except StoreError as error:
                if fails:
                    return error
            await asyncio.sleep(0.01)


def edit_marker(url, **fields):
    Bucket(url).for_objects().put(lease.MARKER, json.dumps(marker_of(url) | fields).encode())


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(check, url):
    stores = []

    async def open():
        stores.append(await connect(url))
        return stores[-1]

    async def sabotage():
        edit_marker(url, token="a rival's")
        assert isinstance(await until_it(stores[0], fails=True), Fenced)

    conformance.verify(check, conformance.Backend(open, sabotage))


@runs
async def test_it_agrees_with_sqlite_across_reopenings(url, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_CACHE_BYTES", 3000)
    monkeypatch.setattr(agenda, "_LANE_KEYS", 2)
    monkeypatch.setattr(claims, "_LANE_ROWS", 2)
    monkeypatch.setattr(claims, "_SURVEY_ROWS", 2)
    monkeypatch.setattr(batch, "_SWEPT_ROWS", 2)
    pick, reference = random.Random(9), SqliteStore(tmp_path / "reference.db")
    keys = [f"run/{'é' * (n % 3)}{n // 3}" for n in range(12)]

    async def commits(store, plans):
        made = []
        for plan, take in plans:
            found, mail = await store.get([plan.key], 0), (await store.inbox(plan.key)).rows
            expected = found[0].version if found else ABSENT
            made.append(replace(plan, expected=expected, consumed=[at for at, _ in mail[take]]))
        return await store.commit(made)

    async def state(store, query, now):
        worker, claimed = f"of-{now}", set()
        await store.renew(worker, now)
        while fresh := set(await store.claim(worker, now, 100)) - claimed:
            claimed |= fresh
        pages = [await read(key) for key in keys for read in (store.read, store.inbox)]
        found = await store.search(query, now)
        await store.leave(worker)
        return claimed, found, [[data for _, data in page.rows] for page in pages]

    def plan(version):
        waits = pick.choice([(), (Wait("signal"),), (Wait("timer"), Wait("signal"))])
        status = pick.choice(["running", "waiting", "completed"])
        head = Head(pick.choice("xy"), status, "replay", float(pick.randrange(-1, 3)), 1.0)
        head = replace(head, waiting_for=() if status == "completed" else waits)
        head = replace(head, priority=pick.choice([0, 0, 1]), group=pick.choice(["", "g"]))
        return Commit(
            *(pick.choice(keys), ABSENT, version, head if pick.random() < 0.85 else None),
            entries=[pick.randbytes(3) for _ in range(pick.randrange(4))],
            sends=[(pick.choice(keys), pick.randbytes(2)) for _ in range(pick.randrange(2))],
            wake_at=pick.choice([None, 0.0, version + pick.uniform(0, 300)]),
            holder=pick.choice([None, None, "gone"]),
            restart=pick.random() < 0.2,
        ), pick.choice([slice(None), slice(None), slice(1, 2)])

    for opening in range(4):
        async with opened(url) as store:
            for now in range(opening * 200 + 1, opening * 200 + 200, 10):
                plans = [plan(now + n) for n in range(4)]
                name, waiting_for = pick.choice([None, "x"]), pick.choice([None, "signal"])
                query = Query(kind="run", name=name, waiting_for=waiting_for, limit=7)
                assert await commits(store, plans) == await commits(reference, plans)
                assert await state(store, query, now) == await state(reference, query, now)
    await reference.close()


@runs
async def test_what_is_removed_leaves_no_rows(url):
    async with opened(url) as store:
        entries, mail = [b"entry"] * 2500, [(KEY, b"mail"), ("worker/gone", b"reply")]
        await store.commit([Commit(KEY, ABSENT, 1, HEAD, entries, sends=mail, wake_at=5.0)])
        consumed = [position for position, _ in (await store.inbox(KEY)).rows]
        await store.commit([Commit(KEY, 1, ABSENT, None, consumed=consumed)])
        await store.renew("a", 0)
    async with opened(url) as store:
        assert [key async for key, _ in store._database.scan(b"a", b"z", 100)] == [layout.COUNTER]


@runs
async def test_a_missing_entry_is_damage(url):
    async with opened(url) as store:
        await store.commit([Commit(KEY, ABSENT, 1, HEAD, [b"a", b"b", b"c"])])
        log = await store._log(KEY)
        await store._database.write({log.row_key(log.first + 1): None})
        with pytest.raises(StoreError, match="the log of run/r is damaged"):
            await store.read(KEY)


@runs
async def test_a_second_process_is_refused_and_the_first_goes_on(url):
    with holder(url) as first:
        with pytest.raises(Refused, match=f"in use by process {first.pid} .* --server"):
            await connect(url)
        assert all(first.stdout.readline() for _ in range(200))


@runs
async def test_of_those_that_start_together_one_wins(url):
    for _ in ("on a new store", "on a closed one"):
        outcomes = await asyncio.gather(*(connect(url) for _ in range(4)), return_exceptions=True)
        (winner,) = [each for each in outcomes if not isinstance(each, Refused)]
        await winner.post(KEY, [b"not fenced"])
        await winner.close()


@pytest.mark.parametrize("where", ["here", "elsewhere"])
@runs
async def test_after_a_kill_all_that_was_acknowledged_is_there(url, monkeypatch, where):
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", 3600 if where == "here" else 0.6)
    with holder(url) as first:
        first.kill()
        acknowledged = 20 + len(first.stdout.readlines())
    if where == "elsewhere":
        edit_marker(url, holder={"host": "far", "pid": 1, "space": "another", "started": "1"})
    async with asyncio.timeout(30), opened(url) as store:
        assert (await log_of(store))[:acknowledged] == [b"%d" % n for n in range(acknowledged)]
        assert await store.claim("a", 0, 10) == [KEY]


@runs
async def test_a_paused_holder_is_replaced_and_stops_when_it_wakes(url, monkeypatch):
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", 0.6)
    with holder(url) as first:
        pause(first)
        async with opened(url) as store:
            before = await log_of(store)
            first.send_signal(signal.SIGCONT)
            printed, errors = first.communicate(timeout=30)
            assert "Fenced" in errors.splitlines()[-1]
            assert 20 + len(printed.split()) <= len(before)
            assert await append(store, len(before), b"the successor's")


@runs
async def test_a_runtime_that_does_not_serve_replaces_only_a_dead_holder(url, monkeypatch):
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", 0.2)
    with holder(url) as first:
        pause(first)
        with pytest.raises(Refused, match=r"may only be paused.* --server .* `ripresa serve`"):
            await Runtime(store=url, serve=False).__aenter__()
        first.send_signal(signal.SIGCONT)
        assert all(first.stdout.readline() for _ in range(50))
    async with Runtime(store=url, serve=False) as runtime:
        assert [run.id for run in await runtime.list()] == ["r"]


@runs
async def test_an_interrupted_opening_leaves_the_store_free(url, proxy):
    loop, opening = asyncio.get_running_loop(), asyncio.create_task(connect(url))

    def interrupt_once(method, _):
        if method == "PUT" and not opening.cancelling():
            loop.call_soon_threadsafe(opening.cancel)

    proxy.before = interrupt_once
    await asyncio.wait([opening])
    assert opening.cancelled()
    assert marker_of(url)["holder"] is None


@runs
async def test_the_loser_of_a_race_is_refused_even_if_its_write_gets_no_answer(url, proxy):
    async with opened(url):
        loser = lease.Lease(Bucket(url), may_take_over=True)
        too_early, look = [(lease._Marker(lease.STORE_FORMAT), None)], loser._read_or_begin
        loser._read_or_begin = lambda: too_early.pop() if too_early else look()
        proxy.status = lambda method, path, status: None if status == 412 else status
        with pytest.raises(Refused, match="in use"):
            await loser.take(print)
        await loser.release()
        assert loser._mine.beat == 1


@runs
async def test_a_holder_that_was_suspended_reads_nothing_before_its_next_beat(url, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.5)
    async with opened(url) as store:
        edit_marker(url, token="a rival's")
        monkeypatch.setattr(lease, "uptime", lambda: uptime() + 3600)
        with pytest.raises(Fenced):
            await store.inbox(KEY)


@runs
async def test_a_copy_is_a_store_once_it_is_whole(url, seaweed):
    async with opened(url) as store:
        await append(store, ABSENT, b"a")
    copy = seaweed.new_store()
    source, target = Bucket(url).for_objects(), Bucket(copy).for_objects()
    target.put(lease.MARKER, source.get(lease.MARKER).bytes())
    with pytest.raises(StoreError, match="is incomplete"):
        await connect(copy)
    for each in source.list(lease.DATABASE).collect():
        target.put(each["path"], source.get(each["path"]).bytes())
    async with opened(copy) as store:
        assert await append(store, 1, b"b")
        assert await log_of(store) == [b"a", b"b"]


@runs
async def test_a_writer_that_slatedb_fenced_is_fenced_for_good(url):
    async with opened(url) as store:
        bucket = Bucket(url)
        rival = await DbBuilder(f"{bucket.prefix}/slatedb", bucket.for_slatedb()).build()
        with pytest.raises(Fenced):
            await append(store, ABSENT, b"late")
        with pytest.raises(Fenced):
            await store.get([KEY], 0)
        await rival.shutdown()


@runs
async def test_a_write_is_not_seen_before_it_is_durable(url, proxy, monkeypatch):
    monkeypatch.setattr(records, "_CACHE_BYTES", 0)
    arrived, let_through = threading.Event(), threading.Event()
    async with opened(url) as store:
        await append(store, ABSENT, b"a")
        proxy.before = lambda _, path: "/wal/" in path and (arrived.set(), let_through.wait(30))
        commit = Commit(KEY, 1, 2, HEAD, [b"b"], sends=[(KEY, b"mail")])
        writing = asyncio.create_task(store.commit([commit]))
        assert await asyncio.to_thread(arrived.wait, 30)
        assert (await store.get([KEY], 0))[0].version == 1
        assert (await log_of(store), (await store.inbox(KEY)).rows) == ([b"a"], [])
        assert not writing.done()
        writing.cancel()
        let_through.set()
        assert await append(store, 2, b"c")
        assert await log_of(store) == [b"a", b"b", b"c"]


@runs
async def test_an_outage_is_reported_and_ridden_out(url, proxy, monkeypatch):
    over = threading.Event()
    async with opened(url) as store:
        await append(store, ABSENT, b"a")
        proxy.before = lambda *_: over.wait(30)
        with monkeypatch.context() as patch, pytest.raises(Unreachable):
            patch.setattr(database, "PATIENCE_SECONDS", 0.2)
            await append(store, 1, b"in doubt")
        with pytest.raises(Unreachable):  # or the caller would act on a state that is passing
            await store.get([KEY], 0)
        over.set()
        await until_it(store, fails=False)
        assert await append(store, 2, b"c")
        assert await log_of(store) == [b"a", b"in doubt", b"c"]


@pytest.mark.parametrize("of", ["/wal/", lease.MARKER])
@runs
async def test_a_lost_answer_is_not_taken_for_a_rival(url, proxy, of):
    lost = threading.Event()

    def lose_one(method, path, status):
        return status if lost.is_set() or method != "PUT" or of not in path else lost.set()

    async with opened(url) as store:
        proxy.status = lose_one
        with suppress(Unreachable):
            await append(store, ABSENT, b"a")
        assert await asyncio.to_thread(lost.wait, 30)
        await asyncio.sleep(0.5)
        await until_it(store, fails=False)
        assert await append(store, 1, b"b")
    async with opened(url) as store:
        assert await log_of(store) == [b"a", b"b"]


@runs
async def test_slatedb_is_opened_again_after_an_error_that_stops_it(url, proxy):
    answers = [404]
    async with opened(url) as store:
        stopped = store._database._db
        proxy.status = lambda _, path, real: answers.pop() if answers and "/wal/" in path else real
        with pytest.raises(StoreError):
            await append(store, ABSENT, b"a")
        await until_it(store, fails=False)
        assert store._database._db is not stopped
        assert await append(store, 1, b"b")
        assert await log_of(store) == [b"a", b"b"]


def test_an_idle_worker_exits_when_it_is_replaced(url, tmp_path):
    with closing(Project(tmp_path)) as ripresa:
        worker = ripresa.worker("--store", url)
        edit_marker(url, token="a rival's")
        outcome = Outcome(worker)
    assert outcome.code != 0
    assert f"has taken over the store {url}" in outcome.err


@runs
async def test_commits_at_once_share_one_request_and_looking_costs_none(url, proxy):
    async with opened(url) as store:
        proxy.requests.clear()
        runs = [Commit(f"run/{n}", ABSENT, 1, HEAD, [b"entry"]) for n in range(50)]
        await asyncio.gather(*(store.commit([each]) for each in runs))
        for now in range(100):
            await store.renew("a", now)
            assert await store.claim("a", now, 10) == []
        assert [m for m, path in proxy.requests if "/wal/" in path or ".sst" in path] == ["PUT"]


@runs
async def test_a_clock_far_behind_the_last_writer_s_is_named(url, monkeypatch):
    async with opened(url) as store:
        await append(store, ABSENT, b"a")
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"1\d\d s ahead of"):
        patch.setattr(database, "time", SimpleNamespace(time=lambda: time.time() - 150))
        await connect(url)
    async with opened(url) as store:
        assert await append(store, 1, b"b")


@runs
async def test_a_clock_far_ahead_is_refused_before_it_dates_a_write(url, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"clock is \d+ s ahead"):
        patch.setattr(lease, "time", SimpleNamespace(time=lambda: time.time() + 300))
        await connect(url)
    assert marker_of(url)["holder"] is None
    assert Bucket(url).for_objects().list(lease.DATABASE).collect() == []


@runs
async def test_old_objects_are_deleted(url, monkeypatch):
    monkeypatch.setitem(database._SETTINGS, "l0_sst_size_bytes", 20_000)
    for name, value in (("interval", "100ms"), ("min_age", "0s")):
        monkeypatch.setitem(
            database._SETTINGS, f"garbage_collector_options.wal_options.{name}", value
        )
    objects = Bucket(url).for_objects()
    async with opened(url) as store, asyncio.timeout(30):
        for version in range(60):
            await append(store, version, bytes(2000))
        while len(objects.list("slatedb/wal").collect()) > 20:
            await asyncio.sleep(0.05)
    async with opened(url) as store:
        assert len(await log_of(store)) == 60


@runs
async def test_an_object_store_that_ignores_conditions_is_refused(url, proxy):
    proxy.status = lambda method, path, status: 200 if status == 412 else status
    with pytest.raises(StoreError, match="ignores conditional puts"):
        await connect(url)
    assert not any("slatedb" in path for _, path in proxy.requests)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("photo.jpg", b"theirs", "not a Ripresa store"),
        (lease.MARKER, b"{}", "not a Ripresa store"),
        (lease.MARKER, b'{"ripresa_store_format": 3}', "format 3.*upgrade Ripresa"),
    ],
)
@runs
async def test_other_data_is_left_alone(url, name, data, message):
    objects = Bucket(url).for_objects()
    objects.put(name, data)
    before = objects.list().collect()
    with pytest.raises(StoreError, match=message):
        await connect(url)
    assert objects.list().collect() == before


@pytest.mark.parametrize(
    ("location", "variables", "message"),
    [
        ("s3://missing/store", {}, "the bucket does not exist"),
        ("s3://ripresa/a", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "access was refused"),
        ("s3://ripresa/a", {"AWS_ACCESS_KEY_ID": "hunter2"}, "access was refused"),
        ("s3://ripresa/a", {"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1"}, "must be http"),
        ("s3://me:hunter2@ripresa/a", {}, "s3://BUCKET/PREFIX"),
        ("s3://ripresa/a?secret=hunter2", {}, "no options"),
        ("s3://ripresa/a/../b", {}, "s3://BUCKET/PREFIX"),
        ("s3://", {}, "s3://BUCKET/PREFIX"),
    ],
)
@runs
async def test_a_mistake_is_named_without_secrets(url, monkeypatch, location, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises((StoreError, Refused), match=message) as raised:
        await connect(location)
    assert not isinstance(raised.value, Unreachable)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@runs
async def test_a_server_that_hangs_up_is_unreachable(url, proxy):
    proxy.status = lambda *_: None
    with pytest.raises(Unreachable, match=f"cannot reach the store {url}"):
        await connect(url)
