"""A schedule: starts a workflow or a machine at the ticks of a cron line."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from ripresa.core import attempts
from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.machine.starts import is_for_machine, scheduled_start
from ripresa.core.turn import Turn
from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import Head, Wait, key_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Address, Message, Reply, SetSchedule, Start, Timetable
from ripresa.protocol.policy import refusal

# A tick that no worker took up for this long was missed.
MISSED_AFTER_SECONDS = 60.0

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class ScheduleState(Struct, frozen=True):
    """A timetable, and how far the schedule has got with it."""

    timetable: Timetable
    next_at: float | None
    last_run: str | None = None
    running: bool = False
    skipped: int = 0
    error: str = ""


def _fields_of(cron: str) -> list[str]:
    """The fields of a cron line, with what cronsim does not read written out."""
    fields = _SHORTHANDS.get(cron.strip().lower(), cron).split()
    if fields and fields[0].startswith("@"):
        raise Refused(
            f"{cron!r:.80} is not a cron line: write one of {', '.join(_SHORTHANDS)},"
            ' or five fields, as in "*/15 * * * *" for every 15 minutes'
        )
    # Six fields with a `?` may be Quartz's, which numbers weekdays otherwise. They stay refused.
    if len(fields) == 5:
        for day in (2, 4):
            fields[day] = "*" if fields[day] == "?" else fields[day]
    return fields


def next_tick(timetable: Timetable, after: float) -> float | None:
    """The first tick later than `after`. Raises `Refused` for a bad cron line or time zone."""
    # These are imported late, so that a process with no schedules starts faster.
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(timetable.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused(
            f'{timetable.timezone!r:.60} is not a time zone; use a name such as "Europe/Rome"'
        ) from None
    start = datetime.fromtimestamp(after - 60, zone)
    fields = _fields_of(timetable.cron)
    try:
        # cronsim runs a fixed time once on a day when the clock changes, but only for a line of
        # five fields. So it finds the minutes, and a leading field of seconds is added here.
        seconds = sorted(CronSim(" ".join(fields), start).seconds)
        for minute in CronSim(" ".join(fields[-5:]), start):
            for second in seconds:
                # In an hour that the clock repeats, the first pass of a time may be behind us.
                if (tick := minute.timestamp() + second) > after:
                    return tick
    except (CronSimError, ValueError) as error:
        raise Refused(
            f"{timetable.cron!r:.80} is not a cron line: {str(error).lower():.60}"
            ' (minute, hour, day, month and weekday, as in "30 2 * * MON")'
        ) from None
    return None


def _tick_to_run(timetable: Timetable, due: float, now: float) -> float | None:
    """Of the ticks from `due` until now, the one that gets a run. None if all are skipped."""
    if timetable.missed == "once" or now - due <= MISSED_AFTER_SECONDS:
        return due
    recent = next_tick(timetable, now - MISSED_AFTER_SECONDS)
    return recent if recent is not None and recent <= now else None


class Schedule(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._state: Table[ScheduleState] = self.table("standing", ScheduleState)
        self._seed: Table[str] = self.table("seed", str)
        # How often the store had been restored at the latest tick. See `core/run/restores.py`.
        self._restores: Table[int] = self.table("restores", int)

    def receive(self, turn: Turn, message: Message) -> None:
        state = self._state.get("")
        match message:
            case SetSchedule(timetable=None) if state is None:
                turn.refuse(message.reply_to, f"there is no schedule {self.name}", "NotFound")
            case SetSchedule(timetable=None):
                del self._state[""]
                turn.reply(message.reply_to)
            case SetSchedule(timetable=Timetable() as timetable):
                self._set(turn, message, timetable, state)
            case Reply() if state is not None and message.token == state.last_run:
                self._state[""] = replace(
                    state, running=False, error=f"{message.error or ''!s:.300}"
                )

    def advance(self, turn: Turn) -> None:
        state = self._state.get("")
        due = state.next_at if state else None
        if state and due is not None and due <= turn.now and turn.host.drives:
            self._state[""] = state = self._tick(turn, state, due)
            self._note_restores(turn)
        self.wake_at = state.next_at if state else None

    def describe(self) -> Head | None:
        state = self._state.get("")
        if state is None:
            return None
        waits = [Wait("timer", until=state.next_at)]
        return self.make_head("waiting", waits, summary=values.encode(state))

    def _set(
        self, turn: Turn, message: SetSchedule, timetable: Timetable, state: ScheduleState | None
    ) -> None:
        try:
            next_at = next_tick(timetable, turn.now)
            if next_at is None:
                raise Refused(f"the cron line {timetable.cron!r} never comes due")
        except Refused as error:
            turn.refuse(message.reply_to, str(error))
            return
        if state is None:
            self._seed[""], self._state[""] = message.seed, ScheduleState(timetable, next_at)
            self._note_restores(turn)
        elif state.timetable != timetable:
            if state.next_at is not None and state.next_at <= turn.now:
                # A tick of the old cron line is still owed. It starts what the new timetable says.
                old_line = replace(state.timetable, missed=timetable.missed)
                owed = _tick_to_run(old_line, state.next_at, turn.now)
                if owed is None:
                    state = replace(state, skipped=state.skipped + 1)
                else:
                    next_at = owed
            self._state[""] = replace(state, timetable=timetable, next_at=next_at)
        turn.reply(message.reply_to, values.encode(self._state[""]))

    def _note_restores(self, turn: Turn) -> None:
        if self._restores.get("", 0) < turn.host.restores.times:
            self._restores[""] = turn.host.restores.times

    def _tick(self, turn: Turn, state: ScheduleState, due: float) -> ScheduleState:
        """Start the run for a tick that is due, unless the timetable says to skip it."""
        timetable = state.timetable
        state = replace(state, next_at=next_tick(timetable, turn.now))
        tick = _tick_to_run(timetable, due, turn.now)
        if tick is None or (state.running and timetable.overlap == "skip"):
            return replace(state, skipped=state.skipped + 1)
        run_id = f"{self.name[:180]}@{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"
        # Until a worker came to a restored store, the one that was backed up may have taken ticks.
        restores = turn.host.restores
        is_in_doubt = tick <= restores.seen_at
        start = Start(
            workflow=timetable.workflow,
            params=timetable.params,
            seed=attempts.derive(self._seed[""], run_id),
            eager=True,
            watcher=Address(self.key, run_id),
            restores=self._restores.get("", 0) if is_in_doubt else restores.times,
        )
        if is_for_machine(timetable):
            # A program is held to policy when its run is created. A machine has no manifest.
            if reason := refusal(turn.host.policies, "capabilities", timetable.workflow):
                return replace(state, error=reason)
            start = scheduled_start(start, timetable, turn.host)
        turn.ask(key_of("run", run_id), start)
        return replace(state, last_run=run_id, running=True)
