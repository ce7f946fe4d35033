"""Telling whether a step's error may be the first sign that the process is being stopped.

A terminal or a service manager signals a worker and its steps' subprocesses alike, in any order. So
a step can fail a moment before its worker knows that it is stopping. An error that may have come
about in this way is withheld for that moment. All others are reported at once.
"""

import dis
import math
import resource
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor

# The wait for an error that names SIGINT or SIGTERM. It is long because a web server that embeds
# the runtime may be slow to close it.
SIGNALLED_SECONDS = 2.0
# The wait for any other error that follows the end of a subprocess, which may have caught the
# signal.
SUBPROCESS_SECONDS = 0.3

# A shell, and many programs that catch a signal, exit with 128 more than its number.
STOP_EXIT_CODES = [code for each in (signal.SIGINT, signal.SIGTERM) for code in (-each, 128 + each)]


class StopSigns:
    """What a worker knows about whether its process is being stopped."""

    def __init__(self, loop_is_shutting_down: Callable[[], bool]) -> None:
        # Whether the process has been told to stop. A signal handler or any thread may set it.
        self.draining = False
        self.grace_ends_at = math.inf  # on the monotonic clock
        self.loop_is_shutting_down = loop_is_shutting_down
        self._usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._child_ended_at: float | None = None  # when a child's end was last noticed

    def seconds_to_withhold(self, error: BaseException) -> float:
        """How long to wait for a stop before treating this error as the step's own fault."""
        errors = list(_chain(error))
        if any(map(_names_a_signal, errors)):
            return SIGNALLED_SECONDS
        lost_its_peer = any(isinstance(each, BrokenExecutor | BrokenPipeError) for each in errors)
        return SUBPROCESS_SECONDS if lost_its_peer or self._child_has_ended() else 0.0

    def _child_has_ended(self) -> bool:
        """Whether a subprocess has ended lately, judging by the resource usage of children.

        The usage is sampled only after an error, so that a step that succeeds pays nothing.
        """
        usage, now = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        if usage != self._usage:
            self._usage, self._child_ended_at = usage, now
        return self._child_ended_at is not None and now < self._child_ended_at + SUBPROCESS_SECONDS


def is_ctrl_c(error: BaseException) -> bool:
    """Whether a signal raised this error in whatever code was running, and not that code itself."""
    if not isinstance(error, KeyboardInterrupt):
        return False
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        return False
    *callers, (frame, _) = traceback.walk_tb(error.__traceback__)
    # A handler that is written in Python is given the frame that it interrupted.
    if callers and any(value is callers[-1][0] for value in frame.f_locals.values()):
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    # Python's own handler has no frame, so its error comes from a line with no `raise` in it.
    was_raised = last and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return not was_raised and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _names_a_signal(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) or vars(error).get("returncode") in STOP_EXIT_CODES


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, with its causes and the members of its groups."""
    waiting, seen = [error], set()
    while waiting:
        each = waiting.pop()
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += [cause for cause in (each.__cause__, each.__context__) if cause is not None]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
