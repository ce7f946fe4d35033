"""Encrypting a store again while it is in use."""

import asyncio

import pytest
from support.command_line import Project
from support.keys import NEW, OLD, encrypt, id_of, keys_in_use, open_with
from support.runs import until
from support.waiting import parked

from ripresa import StoreError
from ripresa.protocol.instances import Head
from ripresa.protocol.messages import Signal, encode_message
from ripresa.store.contract import ABSENT, PAGE_ROWS, Commit, Query
from ripresa.store.encryption.rewriting import Timer, rewrite

HEAD = Head("w", "waiting", "replay", 1.0, 1.0)
ENTITY = "entity/Account/ada"
MANY = [b"%d" % n for n in range(2 * PAGE_ROWS + 5)]

BUSY = """
for n in range(ctx.params):
    ctx.call("work.once", {"name": f"{ctx.run_id} {n}"})
    ctx.call_entity("Counter", n % 3, "add", {})
    ctx.sleep(0.005)
"""


async def whole_log(store, key, after=0):
    rows = []
    while page := (await store.read(key, rows[-1][0] if rows else after)).rows:
        rows += page
    return rows


async def consume_inbox(store, key):
    messages = []
    while rows := (await store.inbox(key)).rows:
        (found,) = await store.get([key], 0)
        commit = Commit(key, found.version, found.version + 1, HEAD, (), [at for at, _ in rows])
        assert await store.commit([commit]) == [True]
        messages += [data for _, data in rows]
    return messages


def test_a_reader_keeps_its_place_and_a_holder_its_version(world, back_end):
    async def check():
        store = await open_with(world.on(back_end).store, OLD)
        await store.renew("a", store.now())
        await store.commit([Commit("run/r", ABSENT, 1, HEAD, MANY, holder="a")])
        before = await whole_log(store, "run/r")
        for _ in range(2):
            assert await rewrite(store, "run/r", Timer(1, None, True))
            assert await store.back_end.log_start("run/r") > before[-1][0]
            assert await store.log_start("run/r") == before[0][0]
            assert await whole_log(store, "run/r", before[-3][0]) == before[-2:]
            assert await whole_log(store, "run/r") == before
        assert (await store.get(["run/r"], store.now()))[0].holder == "a"
        assert await store.commit([Commit("run/r", 1, 2, HEAD, [b"next"], holder="a", held=True)])
        assert [data for _, data in await whole_log(store, "run/r", before[-1][0])] == [b"next"]
        await store.close()

    asyncio.run(check())


def test_a_rewritten_log_is_whole_after_a_restore_has_numbered_it_anew(tmp_path):
    async def check():
        store, copy = [await open_with(tmp_path / name, OLD) for name in "ab"]
        await store.commit([Commit("run/gone", ABSENT, 1, HEAD, MANY)])
        await store.commit([Commit("run/r", ABSENT, 1, HEAD, MANY)])
        await store.commit([Commit("run/gone", 1, ABSENT, None)])
        assert await rewrite(store, "run/r", Timer(1, None, False))
        await copy.load(store.dump())
        await copy.commit([Commit("run/r", 1, 2, HEAD, [b"next"])])
        assert [data for _, data in await whole_log(copy, "run/r")] == [*MANY, b"next"]
        await asyncio.gather(store.close(), copy.close())

    asyncio.run(check())


@pytest.mark.parametrize("commits_before_crash", range(4))
def test_a_move_that_is_cut_short_is_finished_once_and_in_order(tmp_path, commits_before_crash):
    async def check():
        plain = await open_with(tmp_path / "db")
        await plain.commit([Commit(ENTITY, ABSENT, 5, HEAD, MANY)])
        await plain.post(ENTITY, MANY)
        crashing, *others = [await open_with(tmp_path / "db", OLD) for _ in range(3)]
        await crashing.access.writer()
        commit, left = crashing.back_end.commit, iter(range(commits_before_crash))

        async def commit_or_crash(commits):
            if next(left, None) is None:
                raise StoreError("crashed")
            return await commit(commits)

        crashing.back_end.commit = commit_or_crash
        with pytest.raises(StoreError, match="crashed"):
            await crashing.get([ENTITY], 0)
        await asyncio.gather(*(each.post(ENTITY, [b"new"]) for each in others))
        store = others[0]
        assert [each.key for each in await store.search(Query(kind="entity"), 0)] == [ENTITY]
        assert [data for _, data in await whole_log(store, ENTITY)] == MANY
        assert await consume_inbox(store, ENTITY) == [*MANY, b"new", b"new"]
        await asyncio.gather(*(each.close() for each in (plain, crashing, *others)))

    asyncio.run(check())


def test_a_search_by_label_finds_plain_and_encrypted_heads(tmp_path):
    async def check():
        for n, keys in enumerate(([], [OLD])):
            store = await open_with(tmp_path / "db", *keys)
            head = Head("w", "waiting", "replay", n, n, labels={"tenant": "acme"})
            await store.commit([Commit(f"run/{n}", ABSENT, 1, head)])
            found = await store.search(Query(kind="run", labels={"tenant": "acme"}), 0)
            await store.close()
        assert [each.key for each in found] == ["run/1", "run/0"]

    asyncio.run(check())


def test_unread_messages_keep_their_order_and_timers_their_time(world, back_end, set_keys):
    count = PAGE_ROWS + 50
    reads = world.program("python", f'return [ctx.wait_signal("n") for _ in range({count})]')
    set_keys(OLD)
    with world.on(back_end).open() as rt:
        parked(rt.start(reads, id="reads"), "signal")
        parked(rt.start(world.program("python", "ctx.sleep(4)"), id="sleeps"), "timer")
    opened = world.client()
    with opened as rt:
        signals = [encode_message(Signal("n", str(n))) for n in range(count)]
        rt._wait(lambda: opened.worker.store.post("run/reads", signals))
        rt._wait(lambda: opened.worker.store.post("run/gone", signals[:1]))
    set_keys(NEW, OLD)
    encrypt(world)
    assert keys_in_use(world.store) == {id_of(NEW)}
    set_keys(NEW)
    with world.open() as rt:
        assert rt.get("reads").result() == list(range(count))
        assert rt.get("sleeps").wait().status == "completed"


@pytest.mark.parametrize("first_keys", [[], [OLD]], ids=["from plain", "from a key"])
def test_workers_go_on_while_the_command_runs(world, back_end, set_keys, first_keys):
    @world.app.entity
    class Counter:
        total: int = 0

        def add(self) -> int:
            self.total += 1
            return self.total

    waits = world.program("python", 'ctx.wait_signal("go")' + BUSY)
    # Each message between two workers takes far longer on Restate.
    rounds = 30 if type(back_end).__name__ == "Restate" else 300
    blocked = world.program("python", 'return ctx.call("work", {"name": "t", "gate": "g"})')
    set_keys(*first_keys)
    with world.on(back_end).open() as rt:
        for n in range(3):
            rt.entity("Counter", n).call("add")
            parked(rt.start(waits, rounds, id=f"r{n}"), "signal")
    set_keys(*first_keys, NEW)
    with world.open() as one, world.open() as two:
        transient = one.start(blocked, profile="transient")
        runs = [rt.get(f"r{n}") for n, rt in enumerate((one, two, two))]
        for run in runs:
            run.signal("go")
        world.wait_for("r0 5")
        set_keys(NEW, *first_keys)
        encrypt(world)
        assert keys_in_use(world.store) == {id_of(NEW)}
        world.release("g")
        assert [run.wait().status for run in [*runs, transient]] == ["completed"] * 4
    assert len(world.names()) == len(set(world.names())) == 3 * rounds + 1
    set_keys(NEW)
    with world.client() as rt:
        assert [rt.entity("Counter", n).state()["total"] for n in range(3)] == [rounds + 1] * 3


def test_the_command_goes_on_after_a_kill(tmp_path):
    ripresa, path, keys = Project(tmp_path), tmp_path / "db", {"RIPRESA_KEYS": OLD}

    async def fill():
        store = await open_with(path)
        await store.commit([Commit(f"run/{n}", ABSENT, 1, HEAD, [b"x"]) for n in range(3000)])
        await store.close()

    asyncio.run(fill())
    assert "set RIPRESA_KEYS first" in ripresa("encrypt", "--store", path).err
    process = ripresa.spawn("encrypt", "--store", path, env=keys)
    until(lambda: id_of(OLD) in keys_in_use(path))
    process.kill()
    process.wait()
    assert ripresa("encrypt", "--store", path, "--json", env=keys).json == {"key": id_of(OLD)}
    assert keys_in_use(path) == {id_of(OLD)}
