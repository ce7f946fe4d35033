"""A schedule: starts a workflow or a machine at the ticks of a cron line."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from ripresa.core import attempts
from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.cron import first_tick, next_tick
from ripresa.core.machine.starts import is_for_machine, scheduled_start
from ripresa.core.turn import Turn
from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import Head, Wait, key_of, schedule_offer
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import (
    Address,
    Message,
    Reply,
    SetSchedule,
    Start,
    SteerSchedule,
    Timetable,
)
from ripresa.protocol.policy import refusal

# A tick that no worker took up for this long was missed.
MISSED_AFTER_SECONDS = 60.0
MOST_BACKFILLED_TICKS = 10_000
_BACKFILLED_TICKS_A_TURN = 100


class ScheduleState(Struct, frozen=True):
    """A timetable, and how far the schedule has got with it."""

    timetable: Timetable
    next_at: float | None
    last_run: str | None = None
    running: bool = False
    skipped: int = 0
    error: str = ""
    paused: bool = False
    declared: str = ""  # If an app declares the schedule, this is the digest of what it says.
    triggered: int = 0
    # The next tick that is to be caught up on, the last one, and how many that makes.
    backfill: tuple[float, float, int] | None = None
    is_backfilling: bool = False  # The last run is for such a tick.


def _tick_to_run(timetable: Timetable, due: float, now: float) -> float | None:
    """Of the ticks from `due` until now, the one that gets a run. None if all are skipped."""
    if timetable.missed == "once" or now - due <= MISSED_AFTER_SECONDS:
        return due
    recent = next_tick(timetable, now - MISSED_AFTER_SECONDS)
    return recent if recent is not None and recent <= now else None


def _ticks_between(timetable: Timetable, since: float, until: float) -> tuple[float, float, int]:
    ticks: list[float] = []
    tick = next_tick(timetable, since - 0.001)
    while tick is not None and tick <= until:
        ticks.append(tick)
        if len(ticks) > MOST_BACKFILLED_TICKS:
            raise Refused(f"that range has over {MOST_BACKFILLED_TICKS:,} ticks; take it in parts")
        tick = next_tick(timetable, tick)
    if not ticks:
        raise Refused(f"the cron line {timetable.cron!r} has no past tick in that range")
    return ticks[0], ticks[-1], len(ticks)


def _must_wait(state: ScheduleState) -> bool:
    return state.running and state.timetable.overlap == "skip"


def _due(state: ScheduleState) -> float | None:
    """A tick waits for a run that only catches up, where it would be skipped for any other."""
    return None if state.is_backfilling and _must_wait(state) else state.next_at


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
            case SetSchedule(timetable=None) | SteerSchedule() if state is None:
                turn.refuse(message.reply_to, f"there is no schedule {self.name}", "NotFound")
            case SetSchedule(timetable=None):
                del self._state[""]
                turn.reply(message.reply_to)
            case SetSchedule(timetable=Timetable() as timetable):
                self._set(turn, message, timetable, state)
            case SteerSchedule() if state is not None:
                try:
                    self._state[""] = self._steer(turn, message, state)
                except Refused as error:
                    turn.refuse(message.reply_to, str(error))
                else:
                    turn.reply(message.reply_to, values.encode(self._state[""]))
            case Reply() if state is not None and message.token == state.last_run:
                self._state[""] = replace(
                    state, running=False, error=f"{message.error or ''!s:.300}"
                )

    def advance(self, turn: Turn) -> None:
        self.wake_at, state = None, self._state.get("")
        if state is None:
            return
        if turn.host.drives and (not state.declared or self.name in turn.host.schedules):
            before, due = state, _due(state)
            if due is not None and due <= turn.now:
                state = self._tick(turn, state, due)
            for _ in range(_BACKFILLED_TICKS_A_TURN):
                if state.backfill and not _must_wait(state):
                    state = self._catch_up(turn, state, *state.backfill)
            if state is not before:
                self._state[""] = state
                # The ticks that are still owed may have been taken before a restore, too.
                if not state.backfill and (state.next_at is None or state.next_at > turn.now):
                    self._note_restores(turn)
        self.wake_at = turn.now if state.backfill and not _must_wait(state) else _due(state)

    def describe(self) -> Head | None:
        state = self._state.get("")
        if state is None:
            return None
        waits = [] if state.paused else [Wait("timer", until=state.next_at)]
        head = self.make_head("waiting", waits, summary=values.encode(state))
        # So the ticks stop when the declaration has left the code of every worker.
        return replace(head, needs=schedule_offer(self.name)) if state.declared else head

    def _steer(self, turn: Turn, steer: SteerSchedule, state: ScheduleState) -> ScheduleState:
        match steer.action:
            case "pause":
                return replace(state, paused=True, next_at=None, backfill=None)
            case "resume" if state.paused:
                return replace(state, paused=False, next_at=next_tick(state.timetable, turn.now))
            case "trigger" if _must_wait(state):
                raise Refused(f"run {state.last_run} is unfinished, and runs may not overlap")
            case "trigger":
                state = replace(state, triggered=state.triggered + 1, is_backfilling=False)
                started = self._start(turn, state, turn.now, f"+{state.triggered}")
                if started.last_run == state.last_run:
                    raise Refused(started.error)
                return started
            case "backfill" if state.backfill:
                raise Refused(f"{self.name} is still catching up; pause it to stop that")
            case "backfill":
                until = turn.now if steer.until is None else min(steer.until, turn.now)
                return replace(state, backfill=_ticks_between(state.timetable, steer.since, until))
        return state

    def _set(
        self, turn: Turn, message: SetSchedule, timetable: Timetable, state: ScheduleState | None
    ) -> None:
        try:
            next_at = first_tick(timetable, turn.now)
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
            self._state[""] = replace(
                state, timetable=timetable, next_at=None if state.paused else next_at
            )
        if self._state[""].declared != message.declared:
            self._state[""] = replace(self._state[""], declared=message.declared)
        turn.reply(message.reply_to, values.encode(self._state[""]))

    def _note_restores(self, turn: Turn) -> None:
        if self._restores.get("", 0) < turn.host.restores.times:
            self._restores[""] = turn.host.restores.times

    def _tick(self, turn: Turn, state: ScheduleState, due: float) -> ScheduleState:
        """Start the run for a tick that is due, unless the timetable says to skip it."""
        timetable = state.timetable
        state = replace(state, next_at=next_tick(timetable, turn.now))
        tick = _tick_to_run(timetable, due, turn.now)
        if tick is None or _must_wait(state):
            return replace(state, skipped=state.skipped + 1)
        return self._start(turn, replace(state, is_backfilling=False), tick)

    def _catch_up(
        self, turn: Turn, state: ScheduleState, tick: float, last: float, count: int
    ) -> ScheduleState:
        """A tick that has had its run gets the same start again, which only retries a failure."""
        following = next_tick(state.timetable, tick)
        # The count may fall short if the cron line has changed since.
        left = (following, last, max(count - 1, 1)) if following and following <= last else None
        return self._start(turn, replace(state, backfill=left, is_backfilling=True), tick)

    def _start(
        self, turn: Turn, state: ScheduleState, tick: float, mark: str = ""
    ) -> ScheduleState:
        timetable = state.timetable
        moment = f"{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"
        run_id = f"{self.name[: 180 - len(mark)]}@{moment}{mark}"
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
