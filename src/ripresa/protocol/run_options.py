"""The options of a run: what its starter chose, apart from the program and its params.

They travel as one struct, from `start` through the `Start` message and the `Started` record to the
run's head and its `RunInfo`. A field that is added here needs a default, and is then stored, kept
by `continue_as_new`, inherited by children and given in `RunInfo.options` with no further change.
"""

from typing import TypedDict

from msgspec import Struct
from msgspec.structs import replace

from ripresa.protocol.artifact import Profile
from ripresa.protocol.policy import Policy


class RunOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    profile: Profile = "durable"
    policies: tuple[Policy, ...] = ()  # All of them must allow a step.
    owner: str = ""  # Who started the run or its root. It is empty for the operator.
    priority: int = 0  # Higher goes first, wherever the run has to wait for room.
    labels: dict[str, str] = {}

    def group(self, fair_by: str) -> str:
        """The group that the run takes its turns in. If this is empty, that is its workflow.

        A run that lacks the label `fair_by` is grouped by its owner, if it has one. The "=" keeps
        both kinds of group apart from the usual names of workflows.
        """
        if not fair_by:
            return ""
        if fair_by in self.labels:
            return f"{fair_by}={self.labels[fair_by]}"
        return self.owner and f"={self.owner}"

    def for_child(self, policies: tuple[Policy, ...]) -> "RunOptions":
        """A child inherits every option that is not replaced here.

        `policies` are all that bind the parent now, which includes those of its worker.
        """
        return replace(self, profile="durable", policies=policies)

    def shown(self) -> "RunOptions":
        """The options for a head. Policies are large, and not for every caller to see."""
        return replace(self, policies=()) if self.policies else self


class StoredOptions(TypedDict):
    """The fields in which `Start` and `Started` store a run's options.

    Format 1 gave three options a field each, and a worker of an earlier version reads them there.
    Every other option is in `other_options`.
    """

    profile: Profile
    policies: tuple[Policy, ...]
    owner: str
    other_options: RunOptions


DEFAULT_OPTIONS = RunOptions()


def stored(options: RunOptions) -> StoredOptions:
    return {
        "profile": options.profile,
        "policies": options.policies,
        "owner": options.owner,
        "other_options": replace(options, profile="durable", policies=(), owner=""),
    }
