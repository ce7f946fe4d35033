"""A store that an earlier version left is opened and finished. One from a later is left alone."""

import asyncio

import msgspec
import pytest
from formats import dumps
from formats.moment import TOKEN_POLICY, TOKEN_SCOPES, TOKEN_SECRET
from formats.tiers import build_app
from msgspec.structs import replace
from support.backends import serving
from support.runs import until

from ripresa import App, Runtime, StoreError
from ripresa.protocol.checksums import sealed
from ripresa.protocol.journal import decode_entry, encode_entry
from ripresa.store.sqlite.schema import STORE_FORMAT

CURRENT = f"store-{STORE_FORMAT}.sql.gz"
UUID_LENGTH = 36
SERVERS = {"postgres": dumps.load_postgres, "restate": dumps.load_restate, "s3": dumps.load_s3}


def runtime_on(store):
    effects = []
    return Runtime(build_app(effects, lambda: asyncio.sleep(0)), store, grace=0), effects


def restore(world, fixture):
    return runtime_on(dumps.load_sqlite(world.store, dumps.read(fixture)))


def ending(rt, id):
    info = rt.get(id).wait()
    return info.result if info.status == "completed" else info.error.type


def test_the_current_format_has_a_fixture():
    assert CURRENT in dumps.named("store")


@pytest.mark.parametrize("fixture", dumps.named("store"))
def test_everything_in_a_sqlite_store_finishes(world, fixture):
    runtime, effects = restore(world, fixture)
    kinds = """SELECT DISTINCT kind, tier FROM instances
        WHERE kind NOT IN ('token', 'interface') ORDER BY 1, 2"""
    assert world.sql(kinds) == [
        *[("entity", "checkpoint"), ("queue", "checkpoint"), ("run", "checkpoint")],
        *[("run", "none"), ("run", "replay"), ("schedule", "checkpoint"), ("source", "none")],
        *[("tree", "checkpoint"), ("workflow", "checkpoint")],
    ]
    finish_everything(runtime, effects)


@pytest.mark.parametrize("fixture", dumps.named(*SERVERS))
def test_everything_on_a_server_finishes(fixture, tmp_path_factory):
    back_end = fixture.partition("-")[0]
    with serving(back_end, tmp_path_factory) as service:
        store = SERVERS[back_end](service, dumps.read(fixture))
        finish_everything(*runtime_on(store))
        asyncio.run(check_token(store))


def test_a_schedule_of_the_first_release_can_be_steered(world):
    with restore(world, "store-1.sql.gz")[0] as rt:
        assert rt.pause_schedule("yearly").paused
        rt.schedule("yearly", "py", "0 0 1 1 *", params={"kind": "nothing"}, overlap="allow")
        assert ending(rt, rt.trigger_schedule("yearly").id) == [UUID_LENGTH, None]
        rt.backfill_schedule("yearly", "2001-01-01T00:00Z", "2001-01-02T00:00Z")
        (tick,) = until(lambda: rt.list(search="yearly@2001"))
        assert ending(rt, tick.id) == [UUID_LENGTH, None]
        assert rt.resume_schedule("yearly").next_at is not None


def test_a_token_in_a_sqlite_store_is_known(world):
    asyncio.run(check_token(dumps.load_sqlite(world.store, dumps.read("state-1.sql.gz"))))


async def check_token(store):
    async with Runtime(App(), store, serve=False) as rt:
        tokens = rt.tokens
        token = await tokens.authenticate(TOKEN_SECRET)
        assert (token.name, token.scopes, token.policy) == ("ci", TOKEN_SCOPES, TOKEN_POLICY)
        assert await tokens.list() == [token]
        assert await tokens.authenticate(TOKEN_SECRET.replace("0", "1")) is None


def finish_everything(runtime, effects):
    again = ["machine second"]
    with runtime as rt:
        for name in ("py", "js"):
            counter = rt.entity("Counter", name)
            counter.signal("add", {"n": 100})  # which has to wait for the lock
            for kind in ("signal", "lock", "generation"):
                rt.get(f"{name}-{kind}").signal("go", 7)
            rt.get(f"{name}-approval").approve(by="me")
            results = {"step": [2, 2], "retry": 2, "approval": "me", "lock": 8}
            results |= {"signal": 7, "generation": 7, "timer": None, "child": None}
            for kind, result in results.items():
                assert ending(rt, f"{name}-{kind}") == [UUID_LENGTH, result]
            assert ending(rt, f"{name}-once") == "OutcomeUnknown"
            assert ending(rt, f"{name}-parent") == "BudgetExceeded"
            assert counter.call("add", {"n": 0}) == 108
            # Of the six steps in the budget, parent and child had each spent two.
            again += [f"{name}-{rest}" for rest in ("parent spends 0", "parent spends 1", "retry")]
            again += [f"{name}-step 1", f"{name}-step 2"]
        rt.get("queued-second").signal("go", "next")
        assert [ending(rt, f"queued-{id}") for id in ("first", "second")] == ["unread", "next"]
        assert ending(rt, "machine") == ["first", 2]
        assert ending(rt, "transient") == "Interrupted"
        until(lambda: rt.entity("Counter", "busy").state() == {"total": 111})
        (tick,) = until(lambda: [each.id for each in rt.list() if each.id.startswith("yearly@")])
        assert ending(rt, tick) == [UUID_LENGTH, None]
        assert [(each.name, each.version) for each in rt.workflows()] == [
            (name, 1) for name in ("js", "py", "queued")
        ]
        assert rt.list(status=("pending", "running", "waiting", "halted")) == []
    assert sorted(effects) == sorted([*again, f"{tick} nothing"])


def test_a_newer_store_is_refused_untouched(world):
    runtime, _ = restore(world, CURRENT)
    world.sql(f"PRAGMA user_version = {STORE_FORMAT + 1}")
    before = world.store.read_bytes()
    with pytest.raises(StoreError, match="upgrade Ripresa"), runtime:
        pass
    assert world.store.read_bytes() == before


def newer_entry(world):
    entry = sealed(msgspec.msgpack.encode([99, {"of a shape": "yet to come"}]))
    last = "SELECT max(position) FROM log WHERE key = 'run/py-timer'"
    world.sql(f"UPDATE log SET entry = ? WHERE position = ({last})", entry)


def newer_source(world):
    for key, data in world.sql("SELECT key, entry FROM log WHERE key GLOB 'source/*'"):
        entry = decode_entry(data, key)
        (kept,) = entry.records
        if kept.source.language == "python":
            entry.records[0] = replace(kept, source=replace(kept.source, format=99))
            world.sql("UPDATE log SET entry = ? WHERE key = ?", encode_entry(entry), key)


@pytest.mark.parametrize("change", [newer_entry, newer_source])
def test_a_run_that_needs_a_newer_version_is_refused_untouched(world, change, monkeypatch):
    monkeypatch.setattr("ripresa.worker.actor._FAILURES_BEFORE_TELLING", 2)
    runtime, _ = restore(world, CURRENT)
    change(world)
    stored = "SELECT version, head, entry FROM instances JOIN log USING (key) WHERE key = ?"
    before = world.sql(stored, "run/py-timer")
    with runtime as rt:
        with pytest.raises(StoreError, match=r"format 99.*upgrade Ripresa"):
            rt.get("py-timer").result()
        assert ending(rt, "js-timer") == [UUID_LENGTH, None]
    assert world.sql(stored, "run/py-timer") == before
