"""The requests that tell about a program without running it. See `runtime/workflows.py`."""

from typing import Any

from msgspec import Struct

from ripresa.client.arguments import Policies
from ripresa.client.request import ProgramField, Request, Route
from ripresa.protocol.artifact import Diagnostic, Manifest, Profile, Site, Source
from ripresa.protocol.views import Views

# The codes of the diagnostics which say that a program names something that does not exist.
UNKNOWN_CODES = frozenset(
    f"unknown-{noun}" for noun in ("operation", "capability", "entity", "role", "repo", "knowledge")
)


class RoleAccess(Struct, frozen=True, kw_only=True):
    """What an agent in one role may use."""

    model: str | None
    command: list[str] | None
    tools: list[str]
    knowledge: list[str]
    denied: list[str]  # The tools and knowledge sources that policy denies.
    need_approval: list[str]
    paths: list[str] | None  # The paths that it may write, or None for any.
    deny_paths: list[str]
    readable: list[str]
    env: list[str]
    network: bool | list[str]
    deny_read: list[str]


class Checked(Struct, frozen=True):
    source: Source
    hash: str
    manifest: Manifest
    diagnostics: list[Diagnostic]
    roles: dict[str, RoleAccess]
    views: Views | None
    params: dict[str, Any] | None = None  # Their JSON schema, if they have a type.


class ProgramViews(Struct, frozen=True):
    """A stored program. A machine's run has none, so all the fields are empty."""

    source: Source | None
    views: Views | None
    sites: tuple[Site, ...]


class CheckProgram(Request[Checked], frozen=True):
    """Every problem that a program would have if this token ran it, and what it may touch."""

    route = Route("POST", "/v1/check", "read")

    program: ProgramField
    profile: Profile = "durable"
    policy: Policies = None
    views: bool = True


class WorkflowProgram(Request[ProgramViews], frozen=True):
    """The source of "name" or "name@2", with its views and call sites."""

    route = Route("GET", "/v1/workflows/{name}/program", "read")
