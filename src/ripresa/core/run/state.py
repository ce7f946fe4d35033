"""A run's state, as a fold over its journal. Live turns and recovery share one `apply`."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from heapq import heappop, heappush

from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Begin, Cancel, Completion, Event
from ripresa.protocol.journal import (
    Abandoned,
    Attempted,
    Backlog,
    CancelDelivered,
    CancelRequested,
    Cut,
    Ended,
    Entry,
    Halted,
    Noted,
    Progressed,
    Record,
    Requested,
    Retrying,
    Settled,
    Started,
    Withdrawn,
)
from ripresa.protocol.messages import Ticket
from ripresa.protocol.operations import Operation

# Roughly what a record costs in the store, apart from the text that it carries.
_RECORD_BYTES = 32


@dataclass(slots=True, eq=False)
class Step:
    """A step that was requested and has not ended."""

    request: Requested
    due: float | None
    operation: Operation | None = None  # whole; after a load, replay brings it back
    attempt: int = 0
    cuts: int = 0
    at_most_once: bool = False
    error: Failure | None = None  # of the last attempt


class RunState:
    def __init__(self, run_id: str, started: Started, at: float) -> None:
        self.run_id = run_id
        self.started = started
        self.transient = started.profile == "transient"
        self.created_at = self.at = at
        self.requested = 0
        self.journal_bytes = len(started.params)
        self.log_bytes = 0

        self.pending: dict[int, Step] = {}
        self.by_key: dict[str, Step] = {}
        self.running: dict[int, Step] = {}
        # Calls that could start now, by capability. One that was abandoned is skipped, not removed.
        self.ready: dict[str, deque[Step]] = {}
        self._timers: list[tuple[float, int]] = []

        self.events: deque[Event] = deque(
            [Begin(run_id, started.params, started.seed, at, self.transient)]
        )
        self.backlog = 0
        self.custom_status = "null"
        self.phase = ""
        self.cancelling = False
        self.cleanup: tuple[float, int] | None = None  # its deadline, and the steps before it
        self.halted: Failure | None = None
        self.ended: Ended | None = None

    @classmethod
    def fold(cls, run_id: str, log: Iterable[Entry]) -> "RunState | None":
        state = None
        for entry in log:
            for record in entry.records:
                if isinstance(record, Started):
                    state = cls(run_id, record, entry.at)
                elif state is not None:
                    state.apply(record, entry.at)
        if state is not None:
            state._requeue()
        return state

    @cached_property
    def token(self) -> str:
        """Tells this generation of this run from every other, without giving away its seed."""
        return sha256(self.started.seed.encode()).hexdigest()[:32]

    def idempotency_key(self, step: Step) -> str:
        return f"{self.token}-{step.request.step}"

    def ticket(self, step: Step) -> Ticket:
        return Ticket(step.request.step, step.attempt, self.idempotency_key(step))

    def apply(self, record: Record, at: float) -> None:
        self.at = at
        self.journal_bytes += _RECORD_BYTES
        match record:
            case Requested():
                step = Step(record, None)
                self.requested = record.step + 1
                self.journal_bytes += len(record.key) + len(record.input)
                self.pending[record.step] = self.by_key[record.key] = step
                self._set_timer(step, record.due)
            case Attempted():
                step = self.running[record.step] = self.pending[record.step]
                step.attempt, step.at_most_once = record.attempt, record.at_most_once
                step.due = None
            case Settled():
                key = self._drop(record.step).request.key
                self.journal_bytes += len(record.value) + _size(record.error)
                self.events.append(Completion(key, at, record.value, record.error))
            case Backlog():
                self.backlog = record.events
            case Ended():
                self.ended = record
                for number in list(self.pending):
                    self._drop(number)
            case Abandoned():
                self._drop(record.step)
            case Retrying():
                step = self.running.pop(record.step)
                step.error = record.error
                self.journal_bytes += _size(record.error)
                self._set_timer(step, record.due)
            case Cut():
                self.running.pop(record.step).cuts += 1
            case Withdrawn():
                self.running.pop(record.step).attempt -= 1
            case Noted():
                self._note(record)
            case Progressed():
                self.journal_bytes += len(record.value)
            case CancelRequested():
                self.cancelling, self.halted = True, None
            case CancelDelivered():
                self.cleanup = (record.deadline, self.requested)
                self.events.append(Cancel(at))
            case Halted():
                self.halted = record.error

    def enqueue(self, step: Step) -> None:
        queue = self.ready.get(step.request.target)
        if queue is None:
            queue = self.ready[step.request.target] = deque()
        queue.append(step)

    def next_due(self) -> float | None:
        while self._timers:
            due, number = self._timers[0]
            step = self.pending.get(number)
            if step is not None and step.due == due:
                return due
            heappop(self._timers)
        return None

    def pop_due(self, now: float) -> Step | None:
        due = self.next_due()
        if due is None or due > now:
            return None
        step = self.pending[heappop(self._timers)[1]]
        step.due = None
        return step

    def _requeue(self) -> None:
        for number, step in self.pending.items():
            if step.request.op == "call" and step.due is None and number not in self.running:
                self.enqueue(step)

    def _set_timer(self, step: Step, due: float | None) -> None:
        step.due = due
        if due is not None:
            heappush(self._timers, (due, step.request.step))

    def _drop(self, number: int) -> Step:
        step = self.pending.pop(number)
        del self.by_key[step.request.key]
        self.running.pop(number, None)
        return step

    def _note(self, note: Noted) -> None:
        self.journal_bytes += len(note.text)
        if note.op == "log":
            self.log_bytes += len(note.text) + _RECORD_BYTES
        elif note.op == "phase":
            self.phase = note.text
        else:
            self.custom_status = note.text


def _size(error: Failure | None) -> int:
    return 0 if error is None else len(error.message) + len(error.data)
