"""The objects that operations give to a program."""

from typing import Any

from msgspec import Struct


class Approval(Struct, frozen=True):
    """A person's consent. A rejection raises `Rejected` instead."""

    approved: bool
    by: str
    note: str


class Question(Struct, frozen=True):
    """A request whose sender waits for `reply`."""

    id: str
    payload: Any


class Usage(Struct, frozen=True):
    """What a model used."""

    turns: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class AgentResult(Struct, frozen=True):
    """What an agent said, and the tip of its branch if it had one."""

    output: Any
    sha: str | None
    changed: bool
    usage: Usage | None = None


class CheckResult(Struct, frozen=True):
    """How a repo's checks went on the commit `sha`."""

    passed: bool
    sha: str
    checks: list[Any]


class ReviewResult(Struct, frozen=True):
    """A verdict on the commit `sha`."""

    approved: bool
    sha: str
    findings: list[Any]
    usage: Usage | None = None


class Integration(Struct, frozen=True):
    """The commit that landed on the base branch."""

    sha: str
    pull_request: str | None = None  # its URL, if a pull request was merged
