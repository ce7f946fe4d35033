"""What the HTTP API tells of a run's history: summaries, pages and events."""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from ripresa.client.request import Input, PageSize
from ripresa.core.run.report import (
    Decision,
    ErrorInfo,
    LogLine,
    RunInfo,
    SignalReport,
    StepReport,
    StepStatus,
)
from ripresa.protocol.instances import Wait
from ripresa.protocol.messages import ForkPoint


class PlaceCount(Struct, frozen=True):
    """The steps of one call site, by status. A site is known by its line, op and target."""

    place: str  # "file:line"
    op: str
    target: str
    counts: dict[StepStatus, int]
    retried: int  # How many of the failed steps a retry of the run has replaced.


class Summary(Struct, frozen=True):
    """A run's history, without its steps and logs."""

    info: RunInfo
    source: str  # The hash of the source.
    params: Any
    steps: int
    logs: int
    places: list[PlaceCount]
    unread_signals: list[SignalReport]  # the first 1,000
    children: list[str]  # the last 1,000
    approvals: list[Wait]  # All that are open, where `info` lists only the first 20 waits.
    forked_from: ForkPoint | None = None


class PageQuery(Input, frozen=True):
    # A negative offset counts from the end.
    offset: Annotated[int, Meta(ge=-(2**53), le=2**53)] = 0
    limit: PageSize = 100


class StepQuery(PageQuery, frozen=True):
    status: tuple[StepStatus, ...] = ()
    place: str | None = None
    op: str | None = None
    target: str | None = None


class StepPage(Struct, frozen=True):
    steps: list[StepReport]
    numbers: list[int]  # The number of each of those steps in the run.
    offset: int
    total: int  # How many steps match the query.


class LogPage(Struct, frozen=True):
    logs: list[LogLine]
    offset: int
    total: int


class EventQuery(Input, frozen=True):
    # An event's id, as in Last-Event-ID; or "now", to leave out what has happened so far.
    after: str = ""


class _Event(Struct, frozen=True, tag_field="event"):
    run: str  # the run that is followed, or one of its machines
    at: float


class StepEvent(_Event, frozen=True, tag="step"):
    step: int
    key: str
    op: str
    target: str
    place: str
    status: StepStatus
    attempt: int
    result: Any = None
    error: ErrorInfo | None = None
    decision: Decision | None = None


class ProgressEvent(_Event, frozen=True, tag="progress"):
    """A chunk that an attempt streamed, such as a model's output."""

    # This is a step of the run that is followed, even if the chunk comes from its machine.
    step: int
    attempt: int
    value: Any


class LogEvent(_Event, frozen=True, tag="log"):
    text: str


class StatusEvent(_Event, frozen=True, tag="status"):
    """The run as it is now. The stream ends after one that shows it finished or halted."""

    info: RunInfo


Event: TypeAlias = StepEvent | ProgressEvent | LogEvent | StatusEvent
