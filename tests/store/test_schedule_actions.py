"""Schedules that are paused, triggered, caught up, or declared in the app."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from support.command_line import Project
from support.runs import World, until

from ripresa import App, NotFound, Refused, Runtime

JOB = """
    tick = ctx.run_id.partition("@")[2]
    ctx.call("work", {"name": tick, "gate": ctx.params.get("gate")})
    return ctx.call("work", {"name": "end", "value": tick, "fails": ctx.params.get("fails", 0)})"""
EVERY_SECOND, LEAP_DAYS = "* * * * * *", "0 0 29 2 *"


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.close()


def only(rt):
    [schedule] = rt.schedules()
    return schedule


def ticks(world):
    return [name[:4] for name in world.names() if name != "end"]


def test_a_paused_schedule_starts_only_what_is_triggered(world, back_end):
    with world.on(back_end).open() as rt:
        rt.publish(world.program("python", JOB), "job")
        rt.schedule("s", "job", LEAP_DAYS)
        assert (rt.pause_schedule("s").paused, only(rt).next_at) == (True, None)
        info = rt.schedule("s", "job", EVERY_SECOND, params={"gate": "open"})
        assert (info.paused, info.next_at) == (True, None)

        first = rt.trigger_schedule("s")
        with pytest.raises(Refused, match="may not overlap"):
            rt.trigger_schedule("s")
        world.release("open")
        assert first.id == f"s@{first.result()}" and [run.id for run in rt.list()] == [first.id]

        assert not rt.resume_schedule("s").paused
        until(lambda: len(rt.list()) > 1)


def test_a_backfill_goes_in_order_and_repeats_no_tick(world, back_end):
    def catch_up(since, until_):
        count = rt.backfill_schedule("s", since, until_).backfill
        until(lambda: not only(rt).backfill)
        until(lambda: all(run.status == "completed" for run in rt.list()))
        return count

    with world.on(back_end).open() as rt:
        rt.publish(world.program("python", JOB), "job")
        rt.schedule("s", "job", LEAP_DAYS)
        assert catch_up("2008-02-29T00:00Z", datetime(2012, 2, 29, tzinfo=UTC)) == 2
        assert catch_up("2001-01-01T00:00Z", "2017-01-01T00:00Z") == 4
        assert rt.get(until(lambda: rt.list(search="s@2016"))[0].id).result() == "20160229T000000Z"
    assert ticks(world) == ["2008", "2012", "2004", "2016"]


def test_a_backfill_can_overlap_and_is_stopped_by_a_pause(world):
    with world.open() as rt:
        rt.publish(world.program("python", JOB), "job")
        rt.schedule("slow", "job", LEAP_DAYS, params={"gate": "never"})
        rt.backfill_schedule("slow", "2000-01-01T00:00Z")
        world.wait_for("20000229T000000Z")
        with pytest.raises(Refused, match="still catching up"):
            rt.backfill_schedule("slow", "2000-01-01T00:00Z")
        assert rt.pause_schedule("slow").backfill == 0

        rt.schedule("wide", "job", LEAP_DAYS, params={"gate": "never"}, overlap="allow")
        rt.backfill_schedule("wide", "2001-01-01T00:00Z", "2013-01-01T00:00Z")
        until(lambda: sorted(ticks(world)) == ["2000", "2004", "2008", "2012"])


def test_bad_requests_change_nothing(world):
    with world.open() as rt:
        rt.publish(world.program("python", JOB), "job")
        rt.schedule("s", "job", "* * 29 2 *")
        before = rt.pause_schedule("s")
        for since, until_, message in [
            ("1990-01-01T00:00Z", None, "over 10,000 ticks"),
            ("2001-01-01T00:00Z", "2002-01-01T00:00Z", "no past tick"),
            ("2400-01-01T00:00Z", None, "no past tick"),
            (datetime(2020, 1, 1), None, "no time zone"),
        ]:
            with pytest.raises(Refused, match=message):
                rt.backfill_schedule("s", since, until_)
        with pytest.raises(NotFound):
            rt.trigger_schedule("other")
        assert (only(rt), list(rt.list())) == (before, [])


def declaring(cron, **options):
    app = App()
    app.schedule("s", "job", cron, **options)
    return app


def test_a_declared_schedule_follows_the_live_workers(world):
    with world.open() as rt:
        rt.publish(world.program("python", "return 1"), "job")
    with Runtime(declaring(LEAP_DAYS), world.store) as new:
        new.pause_schedule("s")
        with Runtime(declaring("@yearly"), world.store):
            assert (only(new).cron, only(new).paused, only(new).declared) == ("@yearly", True, True)
        until(lambda: only(new).cron == LEAP_DAYS)
        with world.client() as operator, pytest.raises(Refused, match="the app declares"):
            operator.unschedule("s")


def test_a_schedule_that_has_left_the_code_starts_nothing(world, back_end):
    with world.on(back_end).open() as rt:
        rt.publish(world.program("python", "return 1"), "job")
    with Runtime(declaring(EVERY_SECOND), world.store) as rt:
        until(lambda: only(rt).last_run)
    with world.open() as rt:
        left = only(rt)
        rt.run(world.program("python", f"ctx.sleep(until={left.next_at + 1.5})"))
        assert only(rt).last_run == left.last_run
    with Runtime(declaring(EVERY_SECOND), world.store) as rt:
        until(lambda: only(rt).last_run != left.last_run)
    with world.open() as rt:
        rt.unschedule("s")


def test_a_bad_declaration_is_refused_before_any_work(world):
    with pytest.raises(Refused, match="not a cron line"):
        declaring("daily")
    with pytest.raises(Refused, match="declared twice"):
        declaring("@daily").schedule("s", "job", "@daily")
    with (
        pytest.raises(Refused, match="the app's schedule s: no workflow 'job'"),
        Runtime(declaring("@daily"), world.store),
    ):
        pass


APP = """
from pydantic import BaseModel
from ripresa import App

app = App()

class Scope(BaseModel):
    days: int

@app.workflow
def report(ctx, scope: Scope) -> int:
    return scope.days

app.schedule("leap", report, "0 0 29 2 *", params=Scope(days=7))
"""


def test_the_command_line(tmp_path):
    ripresa = Project(tmp_path)
    ripresa.write("app.py", APP), ripresa.write("ripresa.toml", 'app = "app.py"')
    opening = "import ripresa\nwith ripresa.open_project(): pass"
    subprocess.run([sys.executable, "-c", opening], cwd=tmp_path, check=True)
    assert ripresa("schedule", "pause", "leap", "--json").json["paused"]
    assert "paused" in ripresa("schedule", "list").out
    assert ripresa("resume", ripresa("schedule", "trigger", "leap").out.strip()).json == 7
    assert "next runs at" in ripresa("schedule", "resume", "leap").out
    asked = ripresa(
        "schedule", "backfill", "leap", "2003-01-01T00:00Z", "--until", "2009-01-01T00:00Z"
    )
    assert "catch up on: 2" in asked.out
