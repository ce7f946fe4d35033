"""The requests that search a whole store. See `runtime/upkeep.py` and `runtime/reviews.py`."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ripresa.client.request import Request, Route
from ripresa.protocol.reviews import Review
from ripresa.protocol.workers import WorkerInfo

COMMIT_ID = re.compile("[0-9a-f]{7,64}")


class Pruned(Struct, frozen=True):
    runs: int
    dry_run: bool


class Misfit(Struct, frozen=True):
    """A run or an entity that would have to wait for another version of the app."""

    kind: Literal["run", "entity"]
    id: str  # A run's id, or an entity's name and key, as in "Account/alice".
    problems: list[str]


class Reviews(Struct, frozen=True):
    repo: str
    sha: str
    reviews: list[Review]


class Change(Struct, frozen=True):
    """A commit, compared with the point where it left the base branch."""

    repo: str
    sha: str
    base: str
    diff: str
    truncated: bool
    reviews: list[Review]


class ListWorkers(Request[list[WorkerInfo]], frozen=True):
    """The live workers that serve the store, oldest first."""

    route = Route("GET", "/v1/workers", "read")


class Prune(Request[Pruned], frozen=True):
    """Delete the runs that finished longer ago than `older_than`."""

    route = Route("POST", "/v1/prune", "admin")

    older_than: Annotated[float, Meta(ge=0)] | str  # In seconds, or as in "30d".
    status: tuple[Literal["completed", "failed", "cancelled"], ...] = ()
    dry_run: bool = False


class Preflight(Request[list[Misfit]], frozen=True):
    """It has no route, since the app to try is one that no server runs yet."""


class ListReviews(Request[Reviews], frozen=True):
    """The reviews of a commit, given as its id, 7 or more digits of it, or a branch."""

    route = Route("GET", "/v1/repos/{repo}/reviews/{commit:path}", "read")


class GetChange(Request[Change], frozen=True):
    """It has no route, since a server shows a diff only as part of an open approval."""
