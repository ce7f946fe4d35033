"""What each attempt at a call does while it runs, whichever worker it is on.

The plans say how long a call takes and what it reports, so the audit knows when it must time out
and which progress its run must record.
"""

from dataclasses import dataclass
from math import inf
from typing import Any

from evidence.simulation.history import History, Invariant
from evidence.simulation.scenario import Step

# The clock adds an epoch to the time, which rounds it.
_ROUNDING_SECONDS = 1e-4


@dataclass
class Conduct:
    """One call's timeouts, progress and chosen pauses, checked as its run records them."""

    plan: Step
    history: History
    last_progress: Any = None
    _began_at: float = 0.0
    _chunks: int = 0

    @property
    def how(self) -> dict[str, Any]:
        return dict(self.plan["args"]["how"])

    def begin(self, at: float) -> None:
        self._began_at, self._chunks = at, 0

    def progress(self, value: Any, is_sample: bool) -> None:
        self.last_progress = value
        if isinstance(value, list) and not is_sample:
            in_order = value == [self.plan["tag"], self._chunks]
            self._require(in_order, Invariant.CHUNKS, f"has {value} as chunk {self._chunks}")
            self._chunks += 1

    def succeed(self) -> None:
        seconds, chunks = self.how["seconds"], self.how.get("chunks", 0)
        self._require(self._chunks == chunks, Invariant.CHUNKS, f"kept {self._chunks} chunks")
        self._require(seconds <= self._limit("timeout"), Invariant.TIMEOUTS, "outran its timeout")
        # A pause of the process is not held against the attempt as silence.
        if not self.history.faults["pause past the lease"]:
            is_heard = seconds / (chunks or 1) <= self._limit("heartbeat_timeout")
            self._require(is_heard, Invariant.TIMEOUTS, "outran its heartbeat timeout")

    def fail(self, error: str, at: float, retry_at: float = inf) -> None:
        if error == "TimeoutError":
            self.history.coverage["attempts that timed out"] += 1
            due = self._began_at + min(self._limit("timeout"), self._limit("heartbeat_timeout"))
            self._require(at + _ROUNDING_SECONDS >= due, Invariant.TIMEOUTS, "timed out early")
        elif error == "Flaky" and "retry_after" in self.how and retry_at < inf:
            self.history.coverage["pauses that a step chose"] += 1
            is_kept = abs(retry_at - at - self.how["retry_after"]) < _ROUNDING_SECONDS
            self._require(is_kept, Invariant.LIMITS, "did not get the pause that it chose")

    def _limit(self, name: str) -> float:
        return float(self.plan["options"].get(name, inf))

    def _require(self, holds: bool, invariant: Invariant, problem: str) -> None:
        self.history.require(holds, invariant, f"{self.plan['tag']} {problem}")
