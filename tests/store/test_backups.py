"""The steps for backing up and restoring in docs/stores.md. Commands are read from that page."""

import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from support.backends import require
from support.runs import until

from ripresa import NotFound
from ripresa.store.s3.bucket import Bucket
from services.base import BIN
from services.restate import Restate

PAGE = Path(__file__).parents[2] / "docs/stores.md"
ORDER = """
ctx.call("work", {"name": ctx.run_id + " reserved"})
ctx.wait_signal("paid")
return ctx.call("work.once", {"name": ctx.run_id + " shipped", "value": "shipped"})
"""
LOAD = """
first = ctx.params or 0
for n in range(first, first + 500):
    ctx.call("work.async", {"name": f"load {n}", "value": "x" * 2000})
ctx.continue_as_new(first + 500)
"""

needs_sqlite3 = pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs sqlite3")


def commands_under(heading):
    section = PAGE.read_text("utf-8").partition(f"### {heading}\n")[2].partition("\n#")[0]
    commands = re.findall(r"(?m)^\d\. .*: `(.*)`$", section)
    assert commands, f"there are no steps under {heading}"
    return commands


def shell(world, commands):
    """With the usual umask, under which everyone can read a new file."""
    script = " &&\n".join(commands)
    subprocess.run(["sh", "-c", script], cwd=world.folder, umask=0o022, check=True, timeout=60)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def start_order(world, rt, id):
    run = rt.start(world.program("python", ORDER), id=id)
    run.drive()
    return run


def go_past_the_backup(world):
    with world.open(serve=False) as rt:
        for run in (rt.get("early"), start_order(world, rt, "late")):
            run.signal("paid")
            assert rt.resume(run.id).result() == "shipped"


def keys(world, name):
    return [effect.key for effect in world.effects(name)]


def assert_back_at_the_backup(world, rt):
    with pytest.raises(NotFound):
        rt.get("late")
    early = rt.get("early")
    assert early.info().status == "waiting"
    early.signal("paid")
    assert early.result() == "shipped"
    assert len(keys(world, "early reserved")) == 1
    first, again = keys(world, "early shipped")
    assert first == again
    start_order(world, rt, "late")
    first, again = keys(world, "late reserved")
    assert first != again


def back_up_under_load_and_crash(world, heading, backup):
    with world.open() as rt:
        start_order(world, rt, "early")
    host = world.host(world.program("python", LOAD), id="load")
    world.wait_for("load 10")

    def overlaps_commits():
        backup.unlink(missing_ok=True)
        before = len(world.effects())
        shell(world, commands_under(heading))
        return len(world.effects()) > before + 10

    until(overlaps_commits)
    assert mode(backup) == 0o600
    go_past_the_backup(world)
    host.kill()


def assert_restored_with_its_load(world):
    before = world.effects()
    with world.open() as rt:
        assert_back_at_the_backup(world, rt)
        until(lambda: sum(name.startswith("load") for name in world.names()[len(before) :]) > 10)
    old = {effect.name: effect.key for effect in before}
    first = next(each for each in world.effects()[len(before) :] if each.name.startswith("load"))
    assert int(first.name.split()[1]) >= 10
    assert first.key == old[first.name]


@pytest.fixture
def project(world):
    world.store = world.folder / ".ripresa/ripresa.db"
    return world


@needs_sqlite3
def test_sqlite_is_backed_up_under_load_and_restored_over_a_crash(project):
    with project.open() as rt:
        # A copy of a small store can fit between two commits.
        ballast = project.program("python", "return len(ctx.params)")
        for _ in range(20):
            rt.run(ballast, os.urandom(500_000).hex())
    back_up_under_load_and_crash(project, "Back up SQLite", project.folder / "backup.db")
    assert Path(f"{project.store}-wal").stat().st_size > 0
    shell(project, commands_under("Restore SQLite"))
    assert mode(project.store) == 0o600
    assert project.sql("PRAGMA integrity_check") == [("ok",)]
    assert_restored_with_its_load(project)

    project.store = project.folder / "old-store/ripresa.db"
    with project.client() as rt:
        assert rt.get("late").info().status == "completed"


@needs_sqlite3
def test_a_closed_sqlite_store_is_backed_up_and_restored_after_its_loss(project):
    with project.open() as rt:
        start_order(project, rt, "early")
    shell(project, commands_under("Back up SQLite"))
    go_past_the_backup(project)
    with pytest.raises(subprocess.CalledProcessError):  # the first backup is not overwritten
        shell(project, commands_under("Back up SQLite"))
    shutil.rmtree(project.store.parent)
    _, put_in_place = commands_under("Restore SQLite")
    shell(project, [put_in_place])
    with project.open() as rt:
        assert_back_at_the_backup(project, rt)


@needs_sqlite3
def test_a_wrong_path_gives_no_empty_backup(project):
    project.store.parent.mkdir()
    with pytest.raises(subprocess.CalledProcessError):
        shell(project, commands_under("Back up SQLite"))
    assert list(project.folder.rglob("*.db")) == []


def test_postgres_is_backed_up_under_load_and_restored_after_a_crash(world, postgres, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    for name, value in {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": "ripresa"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    shell(world, ["createdb shop"])
    world.store = postgres.url("shop")
    back_up_under_load_and_crash(world, "Back up Postgres", world.folder / "backup.dump")
    create, load = commands_under("Restore Postgres")
    shell(world, [create, load])
    world.store = postgres.url("shop_restored")
    assert_restored_with_its_load(world)

    # Loading the dump into a database that has a store is refused, and changes nothing.
    def dump():
        command = ["pg_dump", "--restrict-key=same", "shop_restored"]
        return subprocess.check_output(command).splitlines()

    before = dump()
    with pytest.raises(subprocess.CalledProcessError):
        shell(world, [load])
    assert dump() == before


def test_a_restate_node_is_restored_from_a_copy_of_its_folder(world, monkeypatch):
    require("restate")
    with Restate(world.folder / "restate") as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        with world.on(service).open() as rt:
            start_order(world, rt, "early")
        service.kill()
        shell(world, ["cp -a restate/restate-data backup"])
        service.start()
        go_past_the_backup(world)
        service.kill()
        shell(world, ["mv restate/restate-data old-data", "cp -a backup restate/restate-data"])
        service.start()
        with world.open() as rt:
            assert_back_at_the_backup(world, rt)


def copy_objects(source, target):
    source, target = Bucket(source).for_objects(), Bucket(target).for_objects()
    for each in source.list().collect():
        target.put(each["path"], source.get(each["path"]).bytes())


def test_s3_is_restored_to_an_empty_prefix_and_not_over_a_store(world, seaweed):
    with world.on(seaweed).open() as rt:
        start_order(world, rt, "early")
    copy_objects(world.store, backup := seaweed.new_store())
    go_past_the_backup(world)

    copy_objects(backup, world.store)
    with world.open() as rt:
        assert rt.get("late").info().status == "completed"

    copy_objects(backup, world.on(seaweed).store)
    with world.open() as rt:
        assert_back_at_the_backup(world, rt)
