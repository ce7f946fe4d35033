"""SIGKILL at every stage of an integration."""

import shutil
from itertools import product

import pytest
from support.repos import DoomedWorld
from support.runs import PATIENCE_SECONDS, until

from ripresa import Policy
from ripresa.repos import integration, lane

STAGES = [f"#integrate#{phase}" for phase in integration.PHASES if phase != "vet"]
STAGES += [f"{lane.NAME}#{phase}" for phase in lane.PHASES]


@pytest.fixture
def world(tmp_path):
    world = DoomedWorld(tmp_path)
    world.shop.create()
    world.shop.commit("work", {"a": ""})
    yield world
    world.close()


def start(world, program, **options):
    with world.client() as rt:
        rt.start(program, {"branch": "work"}, id="r", **options)


def recover(world):
    """As a worker on another machine would, with no mirror."""
    shutil.rmtree(world.repos.cache, ignore_errors=True)
    with world.open() as rt:
        assert rt.get("r").result() == {"sha": world.shop.tip()}
    assert world.shop.merges() == ["Merge work into main"]
    assert world.shop.git("rev-list", "--count", "main") == "3"


@pytest.mark.parametrize(("stage", "moment"), list(product(STAGES, ["before", "after"])))
def test_a_kill_around_any_phase_leaves_exactly_one_merge(world, integrate, stage, moment):
    needs_approval = stage.endswith("approve")
    start(world, integrate, policy=Policy(approve_paths=["a"] if needs_approval else []))
    world.doom(stage, moment)
    host = world.host()
    if needs_approval:
        with world.client() as rt:
            until(lambda: "approval" in [wait.kind for wait in rt.get("r").info().waiting_for])
            rt.get("r").approve()
    assert host.wait(PATIENCE_SECONDS) == -9
    recover(world)


@pytest.mark.parametrize("hook", ["pre-receive", "post-receive"])
def test_a_push_that_outlives_its_host_leaves_exactly_one_merge(world, integrate, hook):
    """The first push waits in the hook until a second has come, or the run has ended."""
    first, go, gone = (world.folder / name for name in ("first", "go", "gone"))
    wait = f"until test -e {go}; do sleep 0.01; done; touch {gone}"
    world.shop.hook(hook, f"if mkdir {first}; then {wait}; else touch {go}; fi")
    start(world, integrate)
    host = world.host()
    try:
        until(first.exists)
        host.kill()
        recover(world)
    finally:
        go.touch()
    until(gone.exists)
    recover(world)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_around_the_push_of_a_squash_leaves_exactly_one_commit(world, integrate, moment):
    start(world, integrate)
    (world.folder / "land").write_text("squash")
    world.doom(f"{lane.NAME}#publish", moment)
    assert world.host().wait(PATIENCE_SECONDS) == -9
    world.shop.commit("main", {"b": ""})
    shutil.rmtree(world.repos.cache)
    world.configure()
    with world.open() as rt:
        squash = rt.get("r").result()["sha"]
    assert world.shop.git("log", "--format=%H", "main", "--", "a") == squash
    assert world.shop.git("rev-list", "--count", "main") == "3"
