"""A backup or a restore that is refused, fails or is killed changes nothing."""

import asyncio
import os
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from support.command_line import Outcome, Project
from support.runs import World, until

import ripresa
from ripresa import Refused, Runtime
from ripresa.backups import layout
from ripresa.store.locations import open_store

RUNS = 12


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A store, and a backup of it that has many blocks and takes a while to write and to read."""
    world = World(tmp_path_factory.mktemp("large")).on(None)
    program, noise = world.program("python", "return len(ctx.params)"), random.Random(0)
    with world.open() as rt:
        for _ in range(RUNS):
            rt.run(program, noise.randbytes(1 << 20).hex())
    ripresa.backup(world.folder / "large.backup", world.store)
    return world.store, world.folder / "large.backup"


@pytest.fixture
def small(world):
    with world.on(None).open() as rt:
        rt.run(world.program("python", "return 1"), id="kept")
        rt.backup(world.folder / "small.backup")
    return world.folder / "small.backup"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("target")


@pytest.fixture
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    yield project
    project.close()


def ids(store):
    with Runtime(store=store, serve=False) as rt:
        return [info.id for info in rt.list()]


def assert_refused(data, why, file, folder):
    file.write_bytes(data)
    with pytest.raises(Refused, match=why):
        ripresa.restore(file, folder / "new" / "store.db")
    assert os.listdir(folder) == []


def test_every_truncation_and_every_damaged_byte_is_refused(small, folder):
    whole = small.read_bytes()
    for at in range(1, len(whole)):
        assert_refused(whole[:at], "cut short", small, folder)
    for at in range(len(whole)):
        damaged = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        assert_refused(damaged, "damaged|not a Ripresa backup", small, folder)
    assert_refused(whole + b"\n", "damaged", small, folder)
    assert_refused(whole + whole, "damaged", small, folder)


def test_other_files_are_refused(world, small, folder):
    for data in (b"", b"hello", world.store.read_bytes()):
        assert_refused(data, "not a Ripresa backup", small, folder)
    for path, why in [(folder / "missing", "No such file"), (folder, "Is a directory")]:
        with pytest.raises(Refused, match=f"cannot read {path}: {why}"):
            ripresa.restore(path, folder / "store.db")


def test_a_newer_backup_is_refused(world, small, folder, monkeypatch):
    encoder = layout.Encoder()
    with monkeypatch.context() as patch:
        patch.setattr(layout, "BACKUP_FORMAT", 99)
        newer = encoder.opening() + encoder.closing(ripresa.BackupInfo(0, False, 0, 0))
    assert_refused(newer, r"format 99.*upgrade Ripresa", small, folder)


def test_only_a_file_that_was_made_for_a_move_finishes_one(small, folder):
    with pytest.raises(Refused, match="not made by `backup --move`"):
        ripresa.restore(small, folder / "store.db", move=True)
    assert os.listdir(folder) == []


def test_a_store_that_is_in_use_is_refused(world, small, folder):
    with Runtime(store=folder / "store.db"), pytest.raises(Refused, match="in use by a worker"):
        ripresa.restore(small, folder / "store.db")
    ripresa.restore(small, folder / "store.db")
    assert ids(folder / "store.db") == ["kept"]


def test_another_database_is_left_alone(small, folder):
    with closing(sqlite3.connect(folder / "other.db")) as db:
        db.execute("CREATE TABLE mine (a)")
    before = (folder / "other.db").read_bytes()
    with pytest.raises(ripresa.StoreError, match="not a Ripresa store"):
        ripresa.restore(small, folder / "other.db")
    assert (folder / "other.db").read_bytes() == before


def test_the_wal_of_a_lost_store_is_not_applied_to_a_restored_one(small, folder):
    (folder / "store.db-wal").write_bytes(b"what a crash left")
    with pytest.raises(Refused, match=r"store.db-wal is left.*move it aside"):
        ripresa.restore(small, folder / "store.db")
    assert os.listdir(folder) == ["store.db-wal"]


def test_a_wrong_path_gives_no_backup_and_no_store(world, small, folder):
    with pytest.raises(ripresa.NotFound, match="there is no store"):
        ripresa.backup(folder / "backup", folder / "store.db")
    with pytest.raises(Refused, match=r"cannot write .*No such file"):
        ripresa.backup(folder / "missing" / "backup", world.store, move=True)
    assert os.listdir(folder) == []
    assert ids(world.store) == ["kept"]


@pytest.mark.parametrize("move", [False, True])
def test_an_empty_store_gives_no_backup_and_can_still_be_restored_into(small, folder, move):
    (store := folder / "store.db").touch()
    with pytest.raises(ripresa.NotFound, match="nothing to back up"):
        ripresa.backup(folder / "backup", store, move=move)
    assert not (folder / "backup").exists()
    ripresa.restore(small, store)
    assert ids(store) == ["kept"]


def test_a_store_that_has_only_a_message_is_backed_up(folder):
    async def post():
        store = await open_store(str(folder / "store.db"))
        await store.post("entity/Account/alice", [b"unread"])
        await store.close()

    asyncio.run(post())
    assert ripresa.backup(folder / "backup", folder / "store.db").runs == 0


def test_a_moved_store_gives_no_ordinary_backup(world, small, folder):
    ripresa.backup(folder / "move", world.store, move=True)
    with pytest.raises(Refused, match="has been moved, so it is out of date"):
        ripresa.backup(folder / "nightly", world.store)
    assert os.listdir(folder) == ["move"]
    assert ripresa.backup(folder / "again", world.store, move=True).runs == 1


def test_a_backup_overwrites_nothing(world, small, folder, monkeypatch):
    (folder / "link").symlink_to(folder / "nowhere")
    before = small.read_bytes()
    for path in (small, world.store, folder, folder / "link"):
        with pytest.raises(Refused, match="exists"):
            ripresa.backup(path, world.store)
    assert small.read_bytes() == before

    def verify_while_another_writes(*arguments):
        (folder / "raced").write_text("mine")
        return layout.verify(*arguments)

    monkeypatch.setattr("ripresa.backups.files.verify", verify_while_another_writes)
    with pytest.raises(Refused, match="exists"):
        ripresa.backup(folder / "raced", world.store)
    assert sorted(os.listdir(folder)) == ["link", "raced"]
    assert (folder / "raced").read_text() == "mine"


def test_only_the_owner_can_read_a_backup_or_a_restored_store(large, project, folder):
    for command, store in [("backup", large[0]), ("restore", folder / "store.db")]:
        assert project(command, folder / "backup", "--store", store, umask=0).code == 0
    modes = [stat.S_IMODE((folder / name).stat().st_mode) for name in os.listdir(folder)]
    assert modes == [0o600, 0o600]


def on_a_small_disk(folder, size, *command):
    """Run a command in a mount namespace of its own, and then list what it left in the folder."""
    script = f'mount -t tmpfs -o size={size} none "$0" && {{ "$@"; echo $? $(ls -A "$0"); }}'
    words = ["unshare", "-Urm", "sh", "-c", script, folder, *command]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


def test_a_full_disk_leaves_nothing(large, folder):
    if not shutil.which("unshare") or on_a_small_disk(folder, 4096, "true").returncode:
        pytest.skip("mounting is not allowed here")
    store, file = large
    size = store.stat().st_size
    for room, *words in [
        (size // 10, "backup", folder / "backup", "--store", store),
        (size // 10, "backup", folder / "backup", "--store", store, "--move"),
        (size // 10, "restore", file, "--store", folder / "store.db"),
        # The WAL fits, and there is no room to copy it into the file.
        (size * 3 // 2, "restore", file, "--store", folder / "store.db"),
    ]:
        said = on_a_small_disk(folder, room, sys.executable, "-m", "ripresa", *words)
        assert said.stdout == "2\n", said
        assert re.fullmatch(r"error: cannot .*(No space left|full).*\n", said.stderr)
    assert len(ids(store)) == RUNS


def kill_half_way(process, folder):
    def written():
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in folder.rglob("*")) > 2 << 20

    until(written)
    process.kill()
    assert Outcome(process).code == -9


def test_a_killed_backup_leaves_nothing_that_passes_for_one(large, project, folder):
    kill_half_way(project.spawn("backup", folder / "backup", "--store", large[0]), folder)
    (draft,) = folder.iterdir()
    assert draft.suffix == ".partial" and stat.S_IMODE(draft.stat().st_mode) == 0o600
    with pytest.raises(Refused, match="cut short"):
        ripresa.restore(draft, folder / "store.db")
    assert ripresa.backup(folder / "backup", large[0]).runs == RUNS


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_restore_leaves_no_runs_and_can_be_repeated(large, project, folder, exists):
    store = folder / "store.db"
    if exists:
        assert ids(store) == []
    kill_half_way(project.spawn("restore", large[1], "--store", store), folder)
    assert ids(store) == [] if exists else not store.exists()
    ripresa.restore(large[1], store)
    assert ids(store) == ids(large[0])
