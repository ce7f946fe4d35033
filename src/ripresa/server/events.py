"""A run's journal, and those of its machines, as server-sent events.

An event's id holds a mark for each journal that is being followed, which is the last record that
was sent. To resume, each journal is read again from its start, and nothing is sent up to its mark.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from itertools import islice
from typing import TypeAlias

from ripresa.client.client import Client
from ripresa.client.run import Run
from ripresa.core.run.report import History, RunInfo, StepReport
from ripresa.protocol import journal, values
from ripresa.protocol.errors import RipresaError
from ripresa.protocol.instances import FINISHED, kind_of, name_of
from ripresa.server import journals
from ripresa.server.history_models import Event, LogEvent, ProgressEvent, StatusEvent, StepEvent
from ripresa.server.operator_only import visible_to
from ripresa.server.problems import BadRequest
from ripresa.server.responses import encode
from ripresa.server.routing import HttpCall

# The key is the path of step numbers that leads to a journal, which is "" for the run itself. The
# value is the position of an entry, and the index of a record in it.
Marks: TypeAlias = dict[str, tuple[int, int]]

# A stream reads when it hears of a change, but a busy run must not keep it reading.
_GAP_SECONDS = 0.005
# It also reads without news, ever less often. A transient run is stored a little after its turn.
_QUICKEST_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 0.8
_HEARTBEAT_SECONDS = 15.0
# Only this many machines are followed live, which keeps ids short and polls cheap. The events of
# any other are sent all at once, when its step ends.
_LIVE_MACHINES = 32

_MARK = re.compile(r"((?:/[0-9]{1,9}){0,16}):([0-9]{1,18})\.([0-9]{1,9})")
_NOT_MACHINES = ("spawn", "join", "signal", "cancel", "delegate")
_STEP_CHANGES = (
    journal.Requested,
    journal.Blocked,
    journal.Launched,
    journal.Attempted,
    journal.Retrying,
    journal.Crashed,
    journal.Withdrawn,
    journal.Settled,
    journal.Abandoned,
)


def marks_of(event_id: str) -> Marks:
    found = [_MARK.fullmatch(part) for part in event_id.split(",")] if event_id else []
    if not all(found):
        raise BadRequest(f"{event_id!r:.80} is not the id of an event")
    return {mark[1]: (int(mark[2]), int(mark[3])) for mark in found if mark}


async def stream(call: HttpCall, run: Run, marks: Marks | None) -> AsyncGenerator[bytes, None]:
    """Send the events after the marks, or with none from now on, until the run or the call ends."""
    reader = _JournalReader(call.runtime, run.id, "", {} if marks is None else marks)
    told: RunInfo | None = None
    changes, clock = call.runtime.changes(), asyncio.get_running_loop().time
    poll_seconds, heartbeat_at = _QUICKEST_POLL_SECONDS, clock() + _HEARTBEAT_SECONDS
    try:
        if marks is None:
            async for _ in reader.events():
                pass
        while True:
            followed, began = reader.followed(), clock()
            # The watch begins before the reads, so a change during them is not missed.
            with changes.watching(followed) as watches:
                # The status is read before the journal, so no record before the end is missed.
                info = await run.info()
                async for event in reader.events():
                    yield _frame(visible_to(call.token, event), reader.marks)
                if info != told:
                    told = info
                    status = StatusEvent(run.id, info.updated_at, info)
                    yield _frame(visible_to(call.token, status), reader.marks)
                if info.status in FINISHED or info.status == "halted":
                    return
                if reader.followed() == followed:
                    changed, _ = await asyncio.wait(
                        watches, timeout=poll_seconds, return_when=asyncio.FIRST_COMPLETED
                    )
                    slower = min(2 * poll_seconds, _SLOWEST_POLL_SECONDS)
                    poll_seconds = _QUICKEST_POLL_SECONDS if changed else slower
            await asyncio.sleep(began + _GAP_SECONDS - clock())
            if await call.is_over():
                return
            if clock() >= heartbeat_at:
                heartbeat_at = clock() + _HEARTBEAT_SECONDS
                yield b":\n\n"
    except RipresaError:  # The stream cannot carry an error. The client gets it when it reconnects.
        return


def _frame(event: Event, marks: Marks) -> bytes:
    id = ",".join(f"{path}:{position}.{index}" for path, (position, index) in marks.items())
    return (
        f"id: {id}\nevent: {event.__struct_config__.tag}\ndata: ".encode() + encode(event) + b"\n\n"
    )


class _JournalReader:
    """Follows one journal. It keeps only the steps that are still open, to bound its memory."""

    def __init__(self, client: Client, run: str, path: str, marks: Marks) -> None:
        self.marks = marks
        self._client = client
        self._run = run
        self._path = path
        self._read_to = 0
        self._history = History()
        self._machines: dict[int, _JournalReader] = {}
        self._gone = StepReport("", "", "", None, "", 0, "abandoned", ended_at=0)

    async def events(self) -> AsyncIterator[Event]:
        """The events since the last call."""
        async for position, entry in journals.entries(self._client, self._run, self._read_to):
            self._read_to = position
            for index, record in enumerate(entry.records):
                is_new = (position, index) > self.marks.get(self._path, (0, 0))
                for machine in self._ended_by(record):
                    if is_new:
                        async for last in machine.events():
                            yield last
                        machine._drop_marks()
                event = self._take(record, entry.at)
                if is_new:
                    self.marks[self._path] = position, index
                    if event:
                        yield event
        for machine in list(islice(self._machines.values(), _LIVE_MACHINES)):
            async for event in machine.events():
                yield event

    def followed(self) -> set[str]:
        """The ids of this run and of the machines that are followed live."""
        live = islice(self._machines.values(), _LIVE_MACHINES)
        return {self._run}.union(*(machine.followed() for machine in live))

    def _ended_by(self, record: journal.Record) -> list["_JournalReader"]:
        match record:
            case journal.Settled() | journal.Abandoned() if record.step in self._machines:
                return [self._machines.pop(record.step)]
            case journal.Started() | journal.Ended():
                return [self._machines.pop(step) for step in list(self._machines)]
        return []

    def _drop_marks(self) -> None:
        for path in [each for each in self.marks if f"{each}/".startswith(f"{self._path}/")]:
            del self.marks[path]

    def _take(self, record: journal.Record, at: float) -> Event | None:
        if isinstance(record, journal.Noted):
            return LogEvent(self._run, at, record.text) if record.op == "log" else None
        if isinstance(record, journal.Progressed):
            if record.is_sample:  # A reader joins the chunks, and this is not the next of them.
                return None
            own = int(self._path.split("/")[1]) if self._path else record.step
            return ProgressEvent(self._run, at, own, record.attempt, values.decode(record.value))
        self._history.add(journal.Entry(journal.JOURNAL_FORMAT, at, [record]))
        if not isinstance(record, _STEP_CHANGES):
            return None
        number, step = record.step, self._history.steps[record.step]
        if step is self._gone:
            return None
        if step.ended_at is not None:
            self._history.steps[number] = self._gone
        peer = record.peer if isinstance(record, journal.Launched) else ""
        if kind_of(peer) == "run" and step.op not in _NOT_MACHINES:
            path = f"{self._path}/{number}"
            self._machines[number] = _JournalReader(self._client, name_of(peer), path, self.marks)
        return StepEvent(
            self._run,
            at,
            number,
            step.key,
            step.op,
            step.target,
            step.place,
            step.status,
            len(step.attempts),
            # The result of a phase is only an edit to its machine's state, so it is left out.
            None if self._path else step.result,
            step.error,
            step.decision,
        )
