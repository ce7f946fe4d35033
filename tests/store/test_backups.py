"""Backups and moves between the kinds of store. tests/backups has what needs only one kind."""

import asyncio
import random

import pytest
from formats import dumps
from formats.test_fixtures import check_token, finish_everything, runtime_on
from support.bank import TRANSFERS, Bank
from support.command_line import Project
from support.runs import until
from support.serving import serving

import ripresa
from ripresa import Fenced, Refused, Runtime
from ripresa.store.locations import open_store

TELLERS = 6


def new_store(back_end, path):
    return back_end.new_store() if back_end else path


def move(source, target, file):
    ripresa.backup(file, source, move=True)
    ripresa.restore(file, target, move=True)
    with pytest.raises(Fenced, match="has been moved"), Runtime(store=source, serve=False):
        pass
    return target


@pytest.mark.parametrize("and_back", [False, True])
def test_unfinished_work_of_every_kind_moves_and_finishes(back_end, tmp_path, and_back):
    source = dumps.load_sqlite(tmp_path / "source.db", dumps.read("store-1.sql.gz"))
    store = move(source, new_store(back_end, tmp_path / "there.db"), tmp_path / "there")
    if and_back:
        store = move(store, tmp_path / "back.db", tmp_path / "back")
    finish_everything(*runtime_on(store))


def test_a_token_moves_there_and_back(back_end, tmp_path):
    store = dumps.load_sqlite(tmp_path / "source.db", dumps.read("state-1.sql.gz"))
    for name, kind in [("there", back_end), ("back", None)]:
        store = move(store, new_store(kind, tmp_path / f"{name}.db"), tmp_path / name)
        asyncio.run(check_token(store))


async def contents(location):
    store = await open_store(str(location))
    try:
        return [item async for item in store.dump()]
    finally:
        await store.close()


def test_a_store_that_is_not_empty_is_refused_unchanged(back_end, world):
    with world.on(back_end).open() as rt:
        rt.run(world.program("python", "return 1"))
        rt.backup(world.folder / "backup")
    before = asyncio.run(contents(world.store))
    with pytest.raises(Refused, match="not empty"):
        ripresa.restore(world.folder / "backup", world.store)
    assert asyncio.run(contents(world.store)) == before


def test_a_move_is_refused_while_an_idle_worker_is_alive(back_end, world):
    with world.on(back_end).open() as rt:
        # An s3:// store does not even open for a second process.
        with pytest.raises(ripresa.RipresaError, match=r"live workers|--server"):
            ripresa.backup(world.folder / "backup", world.store, move=True)
        assert rt.run(world.program("python", "return 1")) == 1
    assert not (world.folder / "backup").exists()


def test_a_backup_under_load_is_of_one_moment(back_end, tmp_path):
    bank, project = Bank(tmp_path).on(back_end), Project(tmp_path)
    program, noise = tmp_path / "transfers.py", random.Random(0)
    program.write_text(TRANSFERS)
    with bank.client() as rt:
        # A copy of a small store could fit between two commits.
        for _ in range(4):
            rt.run(bank.program("python", "return 1"), noise.randbytes(500_000).hex())
        for me in range(TELLERS):
            rt.start(program, [me, 0], id=f"teller-{me}")

    def back_up_thrice(*options, **env):
        for name in "abc":
            rounds = len(bank.names())
            until(lambda: len(bank.names()) > rounds)  # noqa: B023
            said = project("backup", name, *options, env=env)
            assert said.code == 0, said.err

    if str(bank.store).startswith("s3://"):
        with serving(tmp_path, bank.app, store=bank.store) as served:
            back_up_thrice("--server", served.url, RIPRESA_TOKEN=served.token)
    else:
        try:
            bank.host(), bank.host()
            back_up_thrice("--store", bank.store)
        finally:
            bank.close()

    (tmp_path / "closed").touch()
    for name in "abc":
        bank.store = tmp_path / f"{name}.db"
        assert ripresa.restore(tmp_path / name, bank.store).unfinished == TELLERS
        with bank.open() as rt:
            transfers = sum(rt.get(f"teller-{me}").result() for me in range(TELLERS))
            accounts = [rt.entity("Account", key).state() for key in range(4)]
        assert sum(each["balance"] for each in accounts) == 0
        assert sum(each["changes"] for each in accounts) == 2 * transfers
