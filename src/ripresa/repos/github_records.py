"""The parts of GitHub's answers that Ripresa reads.

The client's own models are not used for this. They demand every field and know only the values in
github.com's schema of the day, so an older Enterprise server or a new conclusion would fail them.
"""

from msgspec import Struct


class Id(Struct):
    id: int


class Side(Struct):
    """The head or the base of a pull request."""

    ref: str
    sha: str
    repo: Id | None = None


class Pull(Struct):
    number: int
    html_url: str
    state: str
    head: Side
    base: Side
    merged_at: str | None = None
    merge_commit_sha: str | None = None  # until it is merged, that of a trial merge
    mergeable: bool | None = None  # None until GitHub has tried, and in a list


class User(Struct):
    login: str
    type: str = "User"


class Review(Struct):
    id: int
    state: str
    user: User | None = None
    body: str | None = None
    commit_id: str | None = None


class Comment(Struct):
    path: str
    body: str
    pull_request_review_id: int | None = None
    line: int | None = None  # None once later commits have changed that line
    original_line: int | None = None


class Permission(Struct):
    permission: str


class Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int = 0


class CheckRun(Struct):
    id: int
    name: str
    output: Output
    conclusion: str | None = None
    html_url: str | None = None


class CheckRuns(Struct):
    check_runs: list[CheckRun]


class Annotation(Struct):
    path: str
    start_line: int
    message: str | None = None


class Status(Struct):
    id: int
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class Statuses(Struct):
    statuses: list[Status]
