"""What the HTTP API takes and gives, beside the runtime's own structs. It needs no extra."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from ripresa.core.checkpoint.workflow import Version
from ripresa.core.run.report import (
    ErrorInfo,
    RunInfo,
    StepReport,
)
from ripresa.protocol.artifact import Diagnostic, Manifest, Profile, Site, Source
from ripresa.protocol.instances import Status, Wait, WaitKind
from ripresa.protocol.policy import Policy
from ripresa.protocol.views import Views
from ripresa.repos.findings import Review
from ripresa.runtime.entity import EntityInfo
from ripresa.runtime.role_access import Reach

Scope = Literal["read", "run", "signal", "others", "publish", "approve", "admin"]

# Text is the name of a published workflow, with or without "@version", or of a machine.
Program: TypeAlias = str | Source

Patience = Annotated[float, Meta(ge=0, le=86_400, description="Seconds to wait, at most.")]
PageSize = Annotated[int, Meta(ge=1, le=1000)]
Position = Annotated[int, Meta(ge=0, le=2**53)]
Moment = Annotated[float, Meta(ge=0, le=1e12, description="Seconds since 1970.")]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was not carried out."""

    type: str
    message: str
    diagnostics: tuple[Diagnostic, ...] = ()  # of an InvalidProgram
    source: Source | None = None  # of an InvalidProgram that the token may read
    cause: ErrorInfo | None = None  # of an OperationFailed


class ErrorBody(Struct, frozen=True):
    error: Problem


class Token(Struct, frozen=True):
    """All of a token but its secret."""

    name: str
    scopes: tuple[Scope, ...]
    policy: Policy
    created_at: float


class Session(Struct, frozen=True):
    """The caller's token, and the names that the app offers."""

    version: str
    token: Token
    exposed: dict[str, list[str]]  # to submitted source
    capabilities: list[str]
    entities: dict[str, list[str]]  # with their operations
    roles: list[str]
    repos: list[str]
    knowledge: list[str]


# Programs and workflows


class CheckProgram(Input, frozen=True):
    program: Program
    profile: Profile = "durable"
    policy: Policy | None = None  # narrows further
    views: bool = True


class Checked(Struct, frozen=True):
    source: Source
    hash: str
    manifest: Manifest
    diagnostics: list[Diagnostic]
    roles: dict[str, Reach]
    views: Views | None


class PublishProgram(Input, frozen=True):
    program: Program
    name: str | None = None
    policy: Policy | None = None


class VersionChange(Struct, frozen=True):
    """A version, with the difference from the manifest of the one before."""

    version: Version
    added: dict[str, list[str]]
    removed: dict[str, list[str]]


class ProgramViews(Struct, frozen=True):
    """A stored program. A machine's run has none, so all is empty."""

    source: Source | None
    views: Views | None
    sites: tuple[Site, ...]


class SetSchedule(Input, frozen=True):
    workflow: str
    cron: Name
    params: Any = None
    timezone: Name = "UTC"
    missed: Literal["once", "skip"] = "once"
    overlap: Literal["skip", "allow"] = "skip"


# Runs


class SendSignal(Input, frozen=True):
    name: Name
    payload: Any = None
    id: Name | None = None  # the same id again is a no-op


class StartRun(Input, frozen=True):
    program: Program
    params: Any = None
    id: str | None = None  # the same id and input attaches; other input is refused
    profile: Profile = "durable"
    policy: Policy | None = None
    signal: SendSignal | None = None
    wait: Patience = 0


class WaitQuery(Input, frozen=True):
    wait: Patience = 0
    # "stuck" also ends the wait once only outside input can move the run.
    until: Literal["stopped", "stuck"] = "stopped"


class RunQuery(Input, frozen=True):
    status: tuple[Status, ...] = ()
    workflow: Name | None = None
    waiting_for: WaitKind | None = None
    since: Moment | None = None
    until: Moment | None = None
    after: str | None = None
    limit: PageSize = 100


class RunPage(Struct, frozen=True):
    runs: list[RunInfo]
    next: str | None  # the `after` of the next page


class Ask(Input, frozen=True):
    name: Name
    payload: Any = None
    wait: Patience = 60
    id: Name | None = None  # the same id again sends nothing, and gets the first one's reply


class Outcome(Struct, frozen=True):
    """If it is not done, the wait ran out. What was sent stays queued."""

    done: bool
    value: Any = None


class Decide(Input, frozen=True):
    approval: str | None = None  # may be left out only for the first that the run asks for
    note: str = ""
    by: Annotated[str, Meta(max_length=100)] = ""  # recorded after the token's name


class Decided(Struct, frozen=True):
    approval: str
    by: str


class Cancel(Input, frozen=True):
    force: bool = False


class Retry(Input, frozen=True):
    dry_run: bool = False
    updated_at: Moment | None = None  # of the run as it was seen; if it has moved since, refuse


class Replay(Input, frozen=True):
    program: Program | None = None


class Upgrade(Input, frozen=True):
    program: Program


class Prune(Input, frozen=True):
    older_than: Annotated[float, Meta(ge=0)] | str  # seconds, or as in "30d"
    status: tuple[Literal["completed", "failed", "cancelled"], ...] = ()
    dry_run: bool = False


class Pruned(Struct, frozen=True):
    runs: int
    dry_run: bool


# Approvals and repos


class Commit(Struct, frozen=True):
    repo: str
    branch: str
    sha: str


class Approval(Struct, frozen=True):
    run: str
    workflow: str
    since: float  # when the run last moved
    # Its `id` is the approval's. Its `name` is the capability, if one is to be called, and its
    # `detail` is the start of the reason or of the call.
    wait: Wait
    commit: Commit | None  # that is to land, if the host itself asks


class ApprovalPage(Struct, frozen=True):
    approvals: list[Approval]
    next: str | None


class ApprovalQuery(Input, frozen=True):
    after: str | None = None
    limit: PageSize = 100  # runs


class Change(Struct, frozen=True):
    """A commit against the point where it left the base."""

    repo: str
    sha: str
    base: str
    diff: str
    truncated: bool
    reviews: list[Review]


class ApprovalDetail(Struct, frozen=True):
    approval: Approval
    step: StepReport | None  # with the whole reason, or the call's arguments
    change: Change | None
    change_error: str  # why there is a commit and no change
    step_number: int  # its offset in the run's steps, where the decision will show


class Reviews(Struct, frozen=True):
    repo: str
    sha: str
    reviews: list[Review]


class Landing(Struct, frozen=True):
    info: RunInfo  # of the machine that lands it
    run: str  # that called `ctx.integrate`
    commit: Commit


class Lane(Struct, frozen=True):
    repo: str
    base: str
    queue: list[Landing]  # oldest first
    recent: list[Landing]  # finished, newest first


# Entities


class EntityQuery(Input, frozen=True):
    name: Name | None = None
    after: str | None = None  # "name/key"
    limit: PageSize = 100


class EntityPage(Struct, frozen=True):
    entities: list[EntityInfo]
    next: str | None


class EntityState(Struct, frozen=True):
    state: dict[str, Any]
    info: EntityInfo | None  # None if it has never been used


class Operate(Input, frozen=True):
    op: Name
    args: dict[str, Any] = {}
    signal: bool = False  # only queue it
    wait: Patience = 60
    id: Name | None = None  # the same `op` and `id` again run nothing, and get the same result
