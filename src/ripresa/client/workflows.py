"""The requests about published workflows and their schedules. See `runtime/workflows.py`."""

from typing import Any, Literal

from msgspec import Struct

from ripresa.client.arguments import Policies
from ripresa.client.request import Name, OnBehalfOf, ProgramField, Request, Route
from ripresa.core.checkpoint.workflow import Publication, Version


class VersionChange(Struct, frozen=True):
    """A version, with the difference from the manifest of the one before."""

    version: Version
    added: dict[str, list[str]]
    removed: dict[str, list[str]]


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


class PublishProgram(Request[Publication], frozen=True):
    """Make a program the latest version of a workflow, bound by what is exposed now.

    Without the scope `admin`, the name must be new or this token's own.
    """

    route = Route("POST", "/v1/workflows", "publish")

    program: ProgramField
    name: str | None = None
    policy: Policies = None
    publisher: OnBehalfOf = ""


class ListWorkflows(Request[list[Version]], frozen=True):
    """The latest version of every workflow."""

    route = Route("GET", "/v1/workflows", "read")


class ListVersions(Request[list[VersionChange]], frozen=True):
    """A workflow's versions, oldest first, each with what its manifest gained and lost."""

    route = Route("GET", "/v1/workflows/{name}", "read")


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
