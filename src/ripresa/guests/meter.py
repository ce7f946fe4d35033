"""Measures the CPU time and memory that a guest process uses, as the kernel reports them."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# The pool checks its busy guests at this interval.
CHECK_SECONDS = 0.02


class Meter:
    def __init__(self, pid: int) -> None:
        self.task_seconds = 0.0  # This is the time spent on the current event or close.
        self.grown_bytes = 0  # This is the growth of resident memory since the first reading.
        self._pid = pid
        self._first_bytes: int | None = None
        self._task = -1
        self._bytes_moved = 0
        self._cpu_at_start: float | None = None
        self._asleep_seconds = 0.0

    def read(self, task: int, bytes_moved: int, *, with_memory: bool) -> None:
        """Take a reading, given the guest's count of tasks and the traffic on its pipe."""
        import psutil  # This import is slow, and a short run is over before the first reading.

        with suppress(psutil.NoSuchProcess):
            self._measure_time(task, bytes_moved)
            if with_memory:
                self._measure_memory()

    @cached_property
    def _process(self) -> "psutil.Process":
        import psutil

        return psutil.Process(self._pid)

    def _measure_time(self, task: int, bytes_moved: int) -> None:
        if task > self._task:
            self._task = task
            self._cpu_at_start = None
            self.task_seconds = self._asleep_seconds = 0.0
            return
        with self._process.oneshot():
            times = self._process.cpu_times()
            asleep = self._process.status() == "sleeping"
        cpu = times.user + times.system
        if self._cpu_at_start is None:
            self._cpu_at_start = cpu
        # A deadlocked guest uses no CPU, and would never be stopped. So sleep counts too, unless
        # traffic on the pipe shows that the guest is waiting to read or write.
        if asleep and bytes_moved == self._bytes_moved:
            self._asleep_seconds += CHECK_SECONDS
        self._bytes_moved = bytes_moved
        self.task_seconds = cpu - self._cpu_at_start + self._asleep_seconds

    def _measure_memory(self) -> None:
        resident = self._process.memory_info().rss
        if self._first_bytes is None:
            self._first_bytes = resident
        self.grown_bytes = resident - self._first_bytes
