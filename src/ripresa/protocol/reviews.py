"""What a review of a commit found, as it is stored and as clients read it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    severity: Literal["info", "warning", "error"]
    file: str | None
    line: int | None
    message: str


@dataclass(frozen=True)
class Review:
    approved: bool
    findings: list[Finding]
    role: str | None  # It is None if only the built-in rules were applied.
    run_id: str
    step: str  # The idempotency key of the operation that asked for the review.
    at: float
