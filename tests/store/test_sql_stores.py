"""What SQLite and Postgres promise beyond the conformance checks: upgrades, costs and snapshots."""

import asyncio
import random
import sqlite3
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager, closing
from uuid import uuid4

import psycopg
import pytest
from formats import dumps

from ripresa.protocol.errors import Refused, StoreError
from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit, DumpedEntry, DumpedInstance, Query
from ripresa.store.locations import open_store
from ripresa.store.sqlite.presence import Presence
from services.base import BIN

NOW = 1_800_000_000.0
HEAD = Head("w", "waiting", "replay", NOW, NOW)


class OnSqlite:
    def __init__(self, folder):
        self.path = folder / "store.db"
        self.url = str(self.path)

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            return db.execute(statement).fetchall()

    def fill_as_released(self):
        dumps.load_sqlite(self.path, dumps.read("store-1.sql.gz"))

    def format(self):
        return self.sql("PRAGMA user_version")[0][0]

    def old_worker(self):
        presence = Presence(self.path.with_name("store.db-workers"))
        presence.renew("old", 0)  # its lease has run out, but it may only be paused
        return closing(presence)

    def holds_a_snapshot(self):
        return self.sql("PRAGMA wal_checkpoint(TRUNCATE)") != [(0, 0, 0)]


class OnPostgres:
    def __init__(self, service):
        database = f"d{uuid4().hex}"
        with psycopg.connect(service.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {database}")
        self.url = service.url(database)

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, options="-c search_path=ripresa")

    def sql(self, statement):
        with self.connect() as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def fill_as_released(self):
        command = [BIN / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.url]
        script = dumps.read("postgres-1.sql.gz")
        subprocess.run(command, input=script, stdout=subprocess.DEVNULL, check=True)

    def format(self):
        return self.sql("SELECT max(version) FROM ripresa_format")[0][0]

    def old_worker(self):
        db = self.connect()
        db.execute("SET ripresa.token = 7; SET ripresa.lease_seconds = 30")
        db.execute("CALL arrive(false, 5)")
        db.execute("CALL renew('old', 0)")
        return db

    def holds_a_snapshot(self):
        return self.sql("""SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid <> pg_backend_pid()
            AND backend_xmin IS NOT NULL""")


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return OnSqlite(tmp_path)
    return OnPostgres(request.getfixturevalue("postgres"))


@asynccontextmanager
async def opened(place):
    store = await open_store(place.url)
    try:
        yield store
    finally:
        await store.close()


def use(place, work=lambda store: asyncio.sleep(0)):
    async def main():
        async with opened(place) as store:
            return await work(store)

    return asyncio.run(main())


async def stream(items):
    for item in items:
        yield item


async def everything(store):
    return [item async for item in store.dump()]


def test_a_crowd_upgrades_once_and_all_that_needed_a_turn_still_does(place):
    place.fill_as_released()
    place.sql("""INSERT INTO inbox (key, message)
        SELECT 'entity/A/new', head FROM instances WHERE key = 'run/py-signal'
        UNION ALL SELECT key, head FROM instances WHERE key = 'run/py-signal'""")
    logs = place.sql("SELECT key, position, entry FROM log ORDER BY 1, 2")
    waiting = place.sql("""SELECT key FROM inbox WHERE key NOT LIKE 'worker/%'
        UNION SELECT key FROM instances WHERE owner IS NOT NULL OR wake_at IS NOT NULL""")

    async def main():
        stores = await asyncio.gather(*(open_store(place.url) for _ in range(4)))
        keys = await stores[0].claim("a", 2 * NOW, 1000)
        await asyncio.gather(*(store.close() for store in stores))
        return set(keys)

    assert asyncio.run(main()) == {k if isinstance(k, str) else k.decode() for (k,) in waiting}
    assert place.format() == 2
    assert place.sql("SELECT key, position, entry FROM log ORDER BY 1, 2") == logs


def test_no_upgrade_begins_while_an_old_worker_has_the_store_open(place):
    place.fill_as_released()
    with place.old_worker(), pytest.raises(StoreError, match="stop every such process"):
        use(place)
    assert place.format() == 1
    use(place)
    assert place.format() == 2


def test_an_upgrade_that_fails_part_of_the_way_changes_nothing(place):
    place.fill_as_released()
    place.sql("CREATE INDEX instances_mailed ON log (key)")  # the upgrade makes one of this name
    before = place.sql("SELECT * FROM instances ORDER BY key")
    with pytest.raises(StoreError, match="instances_mailed"):
        use(place)
    assert (place.format(), place.sql("SELECT * FROM instances ORDER BY key")) == (1, before)
    place.sql("DROP INDEX instances_mailed")
    use(place)
    assert place.format() == 2


def test_a_plain_role_cannot_upgrade_and_keeps_its_access_afterwards(postgres):
    owner, role = OnPostgres(postgres), f"r{uuid4().hex}"
    owner.fill_as_released()
    owner.sql(f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA ripresa TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ripresa TO {role}""")
    url = owner.url.replace("ripresa@", f"{role}@")
    with pytest.raises(StoreError, match="role that owns"):
        asyncio.run(open_store(url))
    use(owner)
    owner.url = url
    commit = Commit("run/new", ABSENT, 1, Head("w", "waiting", "replay", 1, 1, labels={"a": "b"}))
    assert use(owner, lambda store: store.commit([commit])) == [True]


def test_a_dump_that_is_read_slowly_holds_no_snapshot(place):
    async def work(store):
        await store.commit([Commit(f"run/{n}", ABSENT, 1, HEAD, [b""]) for n in range(3000)])
        async with aclosing(store.dump()) as items:
            await anext(items)
            await store.post("run/0", [b"later"])
            assert not place.holds_a_snapshot()
            assert len([item async for item in items]) == 5999

    use(place, work)


def test_a_dump_does_not_hide_a_lost_entry(place):
    use(place, lambda store: store.commit([Commit("run/r", ABSENT, 1, HEAD, [b"a", b"bb"])]))
    place.sql("DELETE FROM log WHERE length(entry) = 1")
    with pytest.raises(StoreError, match="run/r is damaged: it has 1 of 2 entries"):
        use(place, everything)


@pytest.mark.parametrize(
    ("second", "kind"),
    [(DumpedInstance("run/r", 2, HEAD), StoreError), (DumpedEntry("run/other", b""), Refused)],
)
def test_a_dump_that_makes_no_sense_loads_nothing(place, second, kind):
    with pytest.raises(kind):
        use(place, lambda store: store.load(stream([DumpedInstance("run/r", 1, HEAD), second])))
    assert use(place, everything) == []


KILLED_LOADER = """
import asyncio, os, signal, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import DumpedEntry, DumpedInstance
from ripresa.store.locations import open_store

async def items():
    for n in range(5000):
        yield DumpedInstance(f"run/{n}", 1, Head("w", "waiting", "replay", 1.0, 1.0))
        yield DumpedEntry(f"run/{n}", bytes(1000))
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    await (await open_store(sys.argv[1])).load(items())

asyncio.run(main())
"""


def test_a_load_that_is_killed_leaves_the_store_empty(place):
    assert subprocess.run([sys.executable, "-c", KILLED_LOADER, place.url]).returncode == -9
    items = [DumpedInstance("run/r", 1, HEAD)]
    use(place, lambda store: store.load(stream(items)))
    assert use(place, everything) == items


def crowd(size):
    """A backlog, parked runs, many groups, and urgent runs that need what nobody offers."""
    kinds = {
        "due": lambda n: ({"labels": {"tenant": "a", "order": str(n)}}, NOW),
        "parked": lambda n: ({"group": f"parked{n}", "priority": n % 2}, NOW + 1000),
        "grouped": lambda n: ({"group": f"group{n}"}, NOW),
        "unoffered": lambda n: ({"needs": "gpu", "priority": 9}, NOW),
    }
    for name, make in kinds.items():
        for n in range(size):
            fields, wake_at = make(n)
            head = Head("w", "pending", "replay", NOW, NOW, **fields)
            yield DumpedInstance(f"run/{name}{n}", 1, head, wake_at)


def test_the_work_of_a_claim_on_sqlite_does_not_grow_with_the_store(tmp_path_factory):
    def instructions(size):
        async def work(store):
            await store.load(stream(crowd(size)))
            steps = []
            for db in (store._reader, store._transactions._connection):
                db.set_progress_handler(lambda: steps.append(None), 1)
            assert len(await store.claim("a", NOW, 10, offers=[])) == 10
            assert len(await store.search(Query(kind="run", labels={"order": "7"}), NOW)) == 1
            assert await store.search(Query(kind="run", labels={"tenant": "a"}, limit=5), NOW)
            return len(steps)

        return use(OnSqlite(tmp_path_factory.mktemp("crowd")), work)

    assert instructions(3000) < 1.2 * instructions(30)


def test_no_message_is_stranded_by_rivals_that_send_claim_and_delete(place):
    keys, sent, taken = [f"run/{n}" for n in range(4)], set(), []

    async def take_turns(store, worker, chance):
        claimed = await store.claim(worker, NOW, 2)
        for key in claimed:
            found, rows = await store.get([key], NOW), (await store.inbox(key)).rows
            rows = rows[: chance.choice([1, 100])]
            expected, head = (
                found[0].version if found else ABSENT,
                chance.choice([HEAD, HEAD, None]),
            )
            consumed = [id for id, _ in rows]
            commit = Commit(key, expected, chance.getrandbits(60) + 1, head, consumed=consumed)
            if await store.commit([commit]) == [True]:
                taken.extend(data for _, data in rows)
        return claimed

    async def rival(worker):
        chance = random.Random(worker)
        async with opened(place) as store:
            await store.renew(worker, NOW)
            for n in range(150):
                sent.add(message := f"{worker}{n}".encode())
                await store.post(chance.choice(keys), [message])
                await take_turns(store, worker, chance)

    async def work(store):
        await asyncio.gather(*map(rival, "abc"))
        chance = random.Random(0)
        while await take_turns(store, "last", chance):
            pass

    use(place, work)
    assert sorted(taken) == sorted(sent)
