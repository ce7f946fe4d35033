"""Spaces out something that is cheap once, but dear if a busy store keeps asking for it."""

from math import inf


class Pace:
    """Allows a burst of events at once, and after that one for each gap."""

    def __init__(self, gap_seconds: float, burst: int) -> None:
        self._gap_seconds = gap_seconds
        self._burst_seconds = burst * gap_seconds
        self.next_at = -inf  # the next event is allowed from this time on

    def count(self, now: float) -> None:
        self.next_at = max(self.next_at, now - self._burst_seconds) + self._gap_seconds
