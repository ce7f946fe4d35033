"""`on_finish` hooks hear of every run that ends or halts, on every back end."""

import signal

import pytest
from support.command_line import Project
from support.hooked import HookedWorld
from support.runs import PATIENCE_SECONDS, failure, until
from support.stateful import waits_for

from ripresa import App, Refused, Runtime
from ripresa.runtime.listing import everything
from ripresa.testing import Kit

ECHO = 'return ctx.call("work", {"name": "work", **ctx.params})'
PARK = 'ctx.wait_signal("go")'


@pytest.fixture
def world(tmp_path):
    world = HookedWorld(tmp_path)
    yield world
    world.close()


def heard(world):
    return sorted(name for name in world.names() if name != "work")


def wait_for_all_notices(rt):
    """A notice exists only once it has taken its message, so call this after it has begun."""
    until(lambda: not rt._wait(lambda: everything(rt._target.worker, "notice")))


def test_each_hook_hears_of_the_statuses_that_it_wants(world, back_end):
    echo = world.on(back_end).program("python", ECHO)
    world.release("page")
    with world.open() as rt:
        rt.run(echo, {"value": 7}, id="good")
        rt.run(echo, {"value": 8}, id="quick", profile="transient")
        failure(rt, echo, {"fails": 1}, id="bad")
        rt.start(world.program("python", PARK), id="parked").cancel()
        until(lambda: len(heard(world)) == 6)
        wait_for_all_notices(rt)
    assert heard(world) == [
        "audit bad failed None",
        "audit good completed 7",
        "audit parked cancelled None",
        "audit quick completed 8",
        "page bad failed Flaky",
        "page parked cancelled Cancelled",
    ]


def test_a_hook_that_is_cut_off_runs_again_though_its_run_is_gone(world, back_end):
    host = world.on(back_end).host(world.program("python", "1 / 0"), id="r")
    world.wait_for("page r failed ZeroDivisionError")
    host.kill()
    with world.open() as rt:
        assert rt.prune(0) == 1
        world.release("page")
        world.wait_for("page r failed ZeroDivisionError", times=2)
        wait_for_all_notices(rt)
    assert len({each.key for each in world.effects("page r failed ZeroDivisionError")}) == 1


def test_a_failing_hook_is_retried_alone_and_changes_no_run(world):
    world.release("page")
    with world.open() as rt:
        for id in ("flaky", "hopeless"):
            assert failure(rt, world.program("python", "1 / 0"), id=id).type == "ZeroDivisionError"
        until(lambda: len(heard(world)) == 7)
        wait_for_all_notices(rt)
    assert [name.split()[:2] for name in heard(world)] == [
        *[["audit", "flaky"]] * 2,
        *[["audit", "hopeless"]] * 3,
        ["page", "flaky"],
        ["page", "hopeless"],
    ]


def test_a_hook_that_kills_its_process_is_given_up(world):
    for start in ([world.program("python", "return 1")], [], [], [], []):
        assert world.host(*start, id="poison").wait(PATIENCE_SECONDS) == -signal.SIGKILL
    with Runtime(store=world.store, serve=False) as reader:
        assert reader.get("poison").result() == 1
        world.host()
        wait_for_all_notices(reader)
    assert len(heard(world)) == 5


def test_a_halt_is_told_and_so_is_what_follows_it(world):
    seen = []
    world.app.on_finish(lambda run: seen.append((run.status, run.error)))
    world.release("page")
    program = world.program("python", 'ctx.call("die")')
    for start in ([program], [], [], [], []):
        assert world.host(*start, id="r").wait(PATIENCE_SECONDS) == -signal.SIGKILL
    with world.open() as rt:
        until(lambda: seen)
        rt.get("r").cancel()
        until(lambda: len(seen) == 2)
    assert [(status, error.type) for status, error in seen] == [
        ("halted", "CrashLoop"),
        ("cancelled", "Cancelled"),
    ]


def test_a_run_that_fails_again_is_told_again_with_its_traceback(world):
    seen = []
    world.app.on_finish(status="failed")(lambda run, step: seen.append((run, step)))
    world.release("page")
    with world.open() as rt:
        run = rt.start(world.program("python", ECHO), {"fails": 9}, labels={"tenant": "a"})
        run.wait(), run.retry(), run.wait()
        until(lambda: len(seen) == 2)
    assert len({step.idempotency_key for _, step in seen}) == 2
    assert all("in work" in run.error.traceback for run, _ in seen)
    assert all(step.labels == run.options.labels == {"tenant": "a"} for run, step in seen)


@pytest.mark.parametrize("serve", [True, False])
def test_a_script_that_closes_at_once_is_still_paged(world, serve):
    world.release("page")
    with world.open(serve=serve, grace=PATIENCE_SECONDS) as rt:
        failure(rt, world.program("python", "1 / 0"), id="r")
    assert heard(world) == ["audit r failed None", "page r failed ZeroDivisionError"]


@pytest.mark.parametrize("has_worker", [True, False])
def test_a_process_without_the_app_can_end_the_run(world, has_worker):
    world.release("page")
    host = world.host(world.program("python", PARK), id="r")
    with Runtime(store=world.store, serve=False) as reader:
        until(reader.list)
        waits_for(reader.get("r"), "signal")
    if not has_worker:
        assert host.stop() == 0
    with Runtime(store=world.store, serve=False) as rt:
        rt.get("r").cancel(force=True)
    if not has_worker:
        world.host()
    until(lambda: heard(world) == ["audit r cancelled None", "page r cancelled Cancelled"])


def test_the_command_line_waits_for_a_hook(tmp_path):
    ripresa = Project(tmp_path)
    ripresa.write(
        "app.py",
        "import pathlib, ripresa\napp = ripresa.App()\n"
        "app.on_finish(lambda run: pathlib.Path('paged').write_text(run.status))\n",
    )
    ripresa("run", ripresa.write("job.py", "def run(ctx):\n    1 / 0\n"), "--app", "app.py")
    assert (tmp_path / "paged").read_text() == "failed"


def test_a_test_pages_nobody(world):
    with Kit(world.app) as kit:
        assert kit.run(world.program("python", "1 / 0")).status == "failed"
    assert heard(world) == []


def test_what_cannot_work_is_refused_as_the_app_loads():
    app = App()
    with pytest.raises(Refused, match="status takes some of completed"):
        app.on_finish(status="done")
    with pytest.raises(Refused, match="status='failed'"):
        app.on_finish("failed")
    with pytest.raises(Refused, match="takes a RunInfo"):
        app.on_finish(lambda: None)
    app.on_finish(lambda run: None)
    with pytest.raises(Refused, match="two on_finish hooks"):
        app.on_finish(lambda run: None)
