"""The requests about schedules. See `runtime/schedules.py`."""

from typing import Any, Literal

from msgspec import Struct

from ripresa.client.request import Moment, Name, Request, Route


class ScheduleInfo(Struct, frozen=True):
    name: str
    workflow: str
    cron: str
    timezone: str
    params: Any
    missed: str
    overlap: str
    next_at: float | None
    last_run: str | None
    skipped: int  # The number of ticks that started nothing, because of `missed` or `overlap`.
    error: str  # Why the last run gave no result.
    paused: bool = False
    declared: bool = False  # An app declares it, so it ticks only on that app's workers.
    backfill: int = 0  # The number of past ticks that it has yet to catch up on.


class SetSchedule(Request[ScheduleInfo], frozen=True):
    """Run a published workflow at each tick of a cron line. The same name again replaces it."""

    route = Route("PUT", "/v1/schedules/{name}", "admin")

    workflow: str
    cron: Name
    params: Any = None
    timezone: Name = "UTC"
    missed: Literal["once", "skip"] = "once"
    overlap: Literal["skip", "allow"] = "skip"


class RemoveSchedule(Request[None], frozen=True):
    """Remove a schedule. Runs that it started go on."""

    route = Route("DELETE", "/v1/schedules/{name}", "admin")


class ListSchedules(Request[list[ScheduleInfo]], frozen=True):
    """Every schedule."""

    route = Route("GET", "/v1/schedules", "read")


class PauseSchedule(Request[ScheduleInfo], frozen=True):
    """Stop a schedule's ticks, and its catching up. Runs that it started go on."""

    route = Route("POST", "/v1/schedules/{name}/pause", "admin")


class ResumeSchedule(Request[ScheduleInfo], frozen=True):
    """Go on from the next tick."""

    route = Route("POST", "/v1/schedules/{name}/resume", "admin")


class TriggerSchedule(Request[ScheduleInfo], frozen=True):
    """Start a run now, even if the schedule is paused. Its id is `last_run`."""

    route = Route("POST", "/v1/schedules/{name}/trigger", "admin")


class BackfillSchedule(Request[ScheduleInfo], frozen=True):
    """Give a run to each past tick from `since` to `until` that has none, or has a failed one."""

    route = Route("POST", "/v1/schedules/{name}/backfill", "admin")

    since: Moment
    until: Moment | None = None
