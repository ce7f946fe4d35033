"""The store's file: what is accepted as one, who may read it, and creating it in a crowd."""

import subprocess
import sys

import pytest

from ripresa import Refused, Runtime, StoreError


def assert_refused_untouched(world, why):
    before = {path: path.read_bytes() for path in world.folder.iterdir() if path.is_file()}
    with pytest.raises(StoreError, match=why) as refusal, world.open():
        pass
    assert str(world.store) in str(refusal.value)
    assert {path: path.read_bytes() for path in world.folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize("size", [1, 20, 5000])
def test_another_kind_of_file_is_refused(world, size):
    world.store.write_text("x" * size)
    assert_refused_untouched(world, "not a Ripresa store")


def test_the_database_of_another_program_is_refused(world):
    world.sql("CREATE TABLE orders (id)")
    assert_refused_untouched(world, "another program's")


def test_a_newer_store_is_refused(world):
    with world.open():
        pass
    world.sql("PRAGMA user_version = 99")
    assert_refused_untouched(world, "format 99.*upgrade")


def test_a_folder_is_refused(world):
    world.store.mkdir()
    assert_refused_untouched(world, "cannot use the store")


def test_a_url_is_refused_without_its_password():
    with pytest.raises(Refused) as refusal, Runtime(store="other://me:hunter2@localhost/db"):
        pass
    assert "hunter2" not in str(refusal.value)


def test_only_the_owner_can_read_a_store(tmp_path):
    with Runtime(store=tmp_path / "new" / "state.db"):
        modes = {path.name: path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")}
    assert {"new", "state.db", "state.db-wal", "state.db-shm"} <= modes.keys()
    assert set(modes.values()) == {0}


CREATE = """
import asyncio, pathlib, sys
from ripresa.store.sqlite import SqliteStore

async def main():
    print(flush=True)
    for line in sys.stdin:
        store = SqliteStore(pathlib.Path(line.strip()))
        await store.post("run/r", [b"here"])
        await store.close()
        print(flush=True)

asyncio.run(main())
"""


def test_processes_can_create_one_store_at_the_same_moment(world):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    crowd = [subprocess.Popen([sys.executable, "-c", CREATE], **pipes) for _ in range(3)]
    try:
        assert all(each.stdout.readline() for each in crowd)
        for number in range(10):
            world.store = world.folder / f"{number}.db"
            for each in crowd:
                print(world.store, file=each.stdin, flush=True)
            assert all(each.stdout.readline() for each in crowd)
            assert world.sql("SELECT count(*) FROM inbox") == [(3,)]
    finally:
        for each in crowd:
            each.communicate()
