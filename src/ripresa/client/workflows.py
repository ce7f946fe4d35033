"""The requests about published workflows. See `runtime/workflows.py`."""

from msgspec import Struct

from ripresa.client.arguments import Policies
from ripresa.client.request import OnBehalfOf, ProgramField, Request, Route
from ripresa.core.checkpoint.workflow import Publication, Version


class VersionChange(Struct, frozen=True):
    """A version, with the difference from the manifest of the one before."""

    version: Version
    added: dict[str, list[str]]
    removed: dict[str, list[str]]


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
