"""The structs of the routes that only a server has. The others are in `ripresa.client`.

The remote client imports this module, so it must not need the server's libraries.
"""

from typing import Any, Literal

from msgspec import Struct

from ripresa.client.listing import Change
from ripresa.client.request import Input, PageSize
from ripresa.client.tokens import Token
from ripresa.core.run.report import (
    ErrorInfo,
    RunInfo,
    StepReport,
)
from ripresa.protocol.artifact import Diagnostic, Source
from ripresa.protocol.instances import Wait


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was not carried out."""

    type: str
    message: str
    diagnostics: tuple[Diagnostic, ...] = ()  # They are given for an InvalidProgram.
    # It is given for an InvalidProgram, if the token has the scope `read`.
    source: Source | None = None
    cause: ErrorInfo | None = None  # It is given for an OperationFailed.


class ErrorBody(Struct, frozen=True):
    error: Problem


class SessionInfo(Struct, frozen=True):
    """The caller's token, and the names that the app offers."""

    version: str
    token: Token
    exposed: dict[str, list[str]]  # The names that submitted source may use.
    capabilities: list[str]
    entities: dict[str, list[str]]  # The operations of each entity.
    roles: list[str]
    repos: list[str]
    knowledge: list[str]
    sees_tracebacks: bool = False
    has_policy: bool = False


class Commit(Struct, frozen=True):
    repo: str
    branch: str
    sha: str


class Approval(Struct, frozen=True):
    run: str
    workflow: str
    since: float  # When the run last changed.
    # Its `id` is the approval's. Its `name` is the capability, if one is to be called, and its
    # `detail` is the start of the reason or of the call.
    wait: Wait
    commit: Commit | None  # The commit that is to land, if `ctx.integrate` asks.


class ApprovalPage(Struct, frozen=True):
    approvals: list[Approval]
    next: str | None


class ApprovalQuery(Input, frozen=True):
    after: str | None = None
    limit: PageSize = 100  # It counts runs, not approvals.
    order: Literal["newest", "oldest"] = "newest"


class ApprovalDetail(Struct, frozen=True):
    approval: Approval
    step: StepReport | None  # It has the whole reason, or the arguments of the call.
    change: Change | None
    change_error: str  # If there is a commit and no change, this says why.
    step_number: int  # The step's offset in the run's steps, where the decision will show.
    params: Any  # The run's.
    rejections: list[StepReport]  # The last five steps of the run that were rejected.


class Refusals(Struct, frozen=True):
    """Why each action of this token on a run would be refused now, or "" if it would not be."""

    cancel: str
    fork: str  # A fork may still be refused for what the run had done by the chosen step.
    query: str
    retry: str
    signal: str


class Landing(Struct, frozen=True):
    info: RunInfo  # The run of the machine that lands the commit.
    run: str  # The id of the run that called `ctx.integrate`.
    commit: Commit


class Lane(Struct, frozen=True):
    repo: str
    base: str
    queue: list[Landing]  # oldest first
    recent: list[Landing]  # finished, newest first
