"""Busy-waiting for a reply that usually arrives sooner than a sleeping thread could be woken."""

from collections.abc import Callable
from time import perf_counter

_MOST_MISSES = 8


class Spinner:
    """Polls for up to `seconds` at each wait.

    Each consecutive miss doubles the number of waits that it skips before it polls again, so little
    CPU is wasted on a partner that is always slow.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._misses = self._pause = 0

    def wait(self, has_come: Callable[[], object]) -> bool:
        """Whether the reply came. If it did not, the caller must wait in the ordinary way."""
        if self._pause:
            self._pause -= 1
            return False
        deadline = perf_counter() + self._seconds
        while perf_counter() < deadline:
            if has_come():
                self._misses = 0
                return True
        self._pause = (1 << self._misses) - 1
        self._misses = min(self._misses + 1, _MOST_MISSES)
        return False
