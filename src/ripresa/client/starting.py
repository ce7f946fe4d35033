"""The request that starts a run, and how its fields become the run's options."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta, field

from ripresa.client.arguments import Policies, checked, policies_of
from ripresa.client.request import Name, OnBehalfOf, ProgramField, Request, Route, WaitSeconds
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Profile
from ripresa.protocol.durations import LONGEST_SECONDS
from ripresa.protocol.labels import checked_labels, checked_priority
from ripresa.protocol.run_options import RunOptions


class Signal(NamedTuple):
    """A signal for `start` to deliver in the same commit, to a new run or to the one it finds."""

    name: str
    payload: Any = None
    id: str | None = None


class SendSignal(Request[None], frozen=True):
    """Buffer a signal for `ctx.wait_signal`."""

    route = Route("POST", "/v1/runs/{id}/signal", "signal")

    name: Name
    payload: Any = None
    id: Name | None = None  # Sending the same id again does nothing.


class StartRun(Request[RunInfo], frozen=True):
    """Start a run, or attach to the one with this id and input.

    With `wait`, the answer comes when the run has ended or halted, or the time is up. A `signal`
    is stored in the same commit, and needs the scope `signal` too. A `priority` above 0, and the
    label that workers take turns by, need the scope `others`. With `restart`, a new run takes the
    id if its run has finished, or finishes with the signal unread.
    """

    route = Route("POST", "/v1/runs", "run")

    program: ProgramField
    params: Any = None
    id: str | None = None
    signal: SendSignal | None = None
    wait: WaitSeconds = 0
    eager: bool = False
    profile: Profile = "durable"
    policy: Policies = None
    owner: OnBehalfOf = ""
    priority: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    delay: Annotated[float, Meta(ge=0, le=LONGEST_SECONDS, description="In seconds.")] = 0
    restart: bool = False

    def options(self) -> RunOptions:
        return RunOptions(
            profile=self.profile,
            policies=policies_of(self.policy),
            owner=checked(self.owner, str) if self.owner else "",
            priority=checked_priority(self.priority),
            labels=checked_labels(self.labels) if self.labels else {},
        )
