"""Cron schedules: the machine at chosen times, and then the whole of it."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.runs import until

from ripresa import App, Done, NotFound, Policy, Refused, Runtime
from ripresa.core.checkpoint.schedule import Schedule
from ripresa.core.cron import next_tick
from ripresa.core.turn import Restores, Turn
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry
from ripresa.protocol.messages import Reply, SetSchedule, Timetable


class Clockwork:
    """A schedule that is loaded from its log for each turn. Times are text, in UTC."""

    def __init__(self, now, cron, timezone="UTC", missed="once", overlap="allow"):
        self.setting = SetSchedule(Timetable("job", cron, timezone, "{}", missed, overlap), "seed")
        self.log, self.started = [], []
        self.turn(now, self.setting)

    def turn(self, now, *mail, drives=True):
        machine = Schedule("schedule/s", self.log)
        turn = Turn(seconds_at(now), SimpleNamespace(drives=drives, restores=Restores()))
        asyncio.run(machine.take(turn, mail))
        self.log.append(Entry(JOURNAL_FORMAT, turn.now, turn.records))
        self.wake_at = f"{datetime.fromtimestamp(machine.wake_at, UTC):%Y-%m-%d %H:%M:%S}"
        self.started += [key.removeprefix("run/") for key, _ in turn.sends]
        if turn.sends:
            self.last_start = turn.sends[-1][1]
        return len(turn.sends)

    def ticks_before(self, end):
        ticks = []
        while (due := self.wake_at) < end:
            ticks += [due[5:16]] * self.turn(due)
        return ticks


def seconds_at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("@hourly", "2026-03-04 11:00"),
        (" @Daily\n", "2026-03-05 00:00"),
        ("@midnight", "2026-03-05 00:00"),
        ("@weekly", "2026-03-08 00:00"),
        ("@monthly", "2026-04-01 00:00"),
        ("@yearly", "2027-01-01 00:00"),
        ("@annually", "2027-01-01 00:00"),
        ("0 9 ? * mon", "2026-03-09 09:00"),
        ("0 9 20 * ?", "2026-03-20 09:00"),
        ("0 9 20 * 7", "2026-03-08 09:00"),
        ("5/20 * * * *", "2026-03-04 10:45"),
        ("0 9 L * *", "2026-03-31 09:00"),
        ("0 9 LW MAY *", "2026-05-29 09:00"),
        ("0 9 * * 5L", "2026-03-27 09:00"),
        ("0 9 * * MON#2", "2026-03-09 09:00"),
    ],
)
def test_the_forms_of_a_cron_line(cron, first):
    assert Clockwork("2026-03-04 10:30", cron).wake_at == f"{first}:00"


@pytest.mark.parametrize(
    ("cron", "advice"),
    [("@every 5m", "@hourly"), ("@reboot", "@hourly"), ("0 0 9 ? * 2", "weekday"), ("", "weekday")],
)
def test_other_dialects_are_refused(cron, advice):
    with pytest.raises(Refused, match=advice):
        next_tick(Timetable("job", cron, "UTC", "{}", "once", "skip"), 1e9)


@pytest.mark.parametrize("cron", ["30 2 * * *", "15 30 2 * * *"])
@pytest.mark.parametrize(
    ("timezone", "expected"),
    [
        ("Europe/Rome", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
        ("Europe/Rome", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),
        ("America/New_York", ["03-13 07:30", "03-14 07:00", "03-15 06:30"]),
        ("Australia/Sydney", ["04-02 15:30", "04-03 15:30", "04-04 16:30"]),
    ],
)
def test_a_fixed_time_runs_once_on_the_day_that_the_clock_changes(cron, timezone, expected):
    schedule = Clockwork(f"2027-{expected[0][:5]} 00:00", cron, timezone)
    assert schedule.ticks_before(f"2027-{expected[-1][:5]} 23:59") == expected


def test_the_second_pass_of_an_hour_repeats_no_fixed_time():
    schedule = Clockwork("2027-10-31 01:10", "30 2 * * *", "Europe/Rome")
    assert schedule.wake_at == "2027-11-01 01:30:00"


@pytest.mark.parametrize("day", ["03-28", "10-31"])
def test_an_hourly_job_keeps_its_pace_when_the_clock_changes(day):
    schedule = Clockwork(f"2027-{day} 00:00", "30 * * * *", "Europe/Rome")
    assert schedule.ticks_before(f"2027-{day} 04") == [f"{day} 0{hour}:30" for hour in range(4)]


@pytest.mark.parametrize(
    ("missed", "back_at", "runs"),
    [("once", "09:30:00", 1), ("skip", "09:30:00", 0), ("skip", "09:00:20", 1)],
)
def test_missed_ticks(missed, back_at, runs):
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *", missed=missed)
    # As an app does that sets its schedules whenever it starts.
    assert schedule.turn(f"2027-01-01 {back_at}", schedule.setting) == runs
    assert schedule.wake_at == "2027-01-01 10:00:00"


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ({"params": '{"release":2}'}, "2027-01-01 10:00:00"),
        ({"workflow": "other"}, "2027-01-01 10:00:00"),
        ({"overlap": "skip"}, "2027-01-01 10:00:00"),
        ({"cron": "0 0 * * *"}, "2027-01-02 00:00:00"),
        ({"timezone": "Asia/Kathmandu"}, "2027-01-01 10:15:00"),
    ],
)
@pytest.mark.parametrize("drives", [True, False])
def test_a_change_keeps_the_tick_that_is_overdue(change, then, drives):
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *")
    changed = replace(schedule.setting.timetable, **change)
    schedule.turn("2027-01-01 09:30", SetSchedule(changed), drives=drives)
    schedule.turn("2027-01-01 09:31")
    assert (schedule.started, schedule.wake_at) == (["s@20270101T010000Z"], then)
    assert (schedule.last_start.workflow, schedule.last_start.params) == (
        changed.workflow,
        changed.params,
    )


@pytest.mark.parametrize(
    ("changed_at", "started"), [("09:00:20", ["s@20270101T090000Z"]), ("09:30:20", [])]
)
def test_a_change_judges_missed_ticks_by_the_old_cron_line(changed_at, started):
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *", missed="skip")
    changed = replace(schedule.setting.timetable, cron="30 * * * *")
    schedule.turn(f"2027-01-01 {changed_at}", SetSchedule(changed))
    assert schedule.started == started


def test_a_change_drops_a_tick_that_is_not_due_yet():
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *")
    changed = replace(schedule.setting.timetable, cron="0 5 * * *")
    schedule.turn("2027-01-01 00:20", SetSchedule(changed))
    assert schedule.ticks_before("2027-01-01 06") == ["01-01 05:00"]


def test_a_tick_is_skipped_while_the_last_run_is_unfinished():
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *", overlap="skip")
    assert schedule.ticks_before("2027-01-01 03:30") == ["01-01 01:00"]
    schedule.turn("2027-01-01 03:30", Reply(schedule.started[0]))
    assert schedule.ticks_before("2027-01-01 06") == ["01-01 04:00"]


def test_a_clock_that_is_set_back_repeats_no_tick():
    schedule = Clockwork("2027-01-01 00:10", "0 * * * *")
    times = ["01:00", "00:50", "01:00"]
    assert [schedule.turn(f"2027-01-01 {time}") for time in times] == [1, 0, 0]


def test_a_bad_schedule_is_refused_and_changes_nothing(rt, world):
    rt.publish(world.program("python", "return 1"), "job")
    good = rt.schedule("s", "job", "0 0 1 1 *", timezone="Asia/Tokyo")
    assert f"{datetime.fromtimestamp(good.next_at, UTC):%m-%d %H:%M}" == "12-31 15:00"
    for change, problem in [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": ""}, "wrong number of fields"),
        ({"cron": "* * * * * * *"}, "wrong number of fields"),
        ({"cron": "9" * 5000 + " * * * *"}, "not a cron line"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */20 * 1L"}, "never comes due"),
        ({"cron": 5}, "cron"),
        ({"timezone": "Europe"}, "not a time zone"),
        ({"timezone": "Europe/Atlantis"}, "not a time zone"),
        ({"missed": "all"}, "rule for missed"),
        ({"workflow": "jbo"}, "no workflow"),
    ]:
        with pytest.raises(Refused, match=problem):
            rt.schedule(**{"name": "s", "workflow": "job", "cron": "* * * * *", **change})
    assert rt.schedules() == [good]
    rt.unschedule("s")
    assert rt.schedules() == []
    with pytest.raises(NotFound):
        rt.unschedule("s")


def test_several_workers_start_one_run_for_each_tick(rt, world):
    world.host(), world.host()
    rt.publish(world.program("javascript", 'ctx.call("work", ctx.params)'), "job")
    rt.schedule("s", "job", "* * * * * *", params={"name": "tick"})
    world.wait_for("tick", times=2)
    rt.unschedule("s")
    until(lambda: {run.status for run in rt.list()} == {"completed"})
    assert len(world.effects()) == len(rt.list(workflow="job"))
    assert all(run.id.startswith("s@") for run in rt.list())


def test_a_machine_is_scheduled_like_a_workflow(world):
    app = App()

    @app.machine("sweep", phases=["work"])
    class Sweep:
        depth: int

        def work(self):
            return Done(self.depth)

    with Runtime(app, world.store) as rt:
        with pytest.raises(Refused, match="depth"):
            rt.schedule("s", "sweep", "* * * * * *", params={"depth": "deep"})
        rt.schedule("s", "sweep", "* * * * * *", params={"depth": 3})
        until(lambda: rt.list(workflow="sweep"))
        assert rt.get(rt.list()[0].id).result() == 3
    with Runtime(app, world.store, policy=Policy(deny={"capabilities": ["sweep"]})) as rt:
        until(lambda: "policy does not allow" in rt.schedules()[0].error)
