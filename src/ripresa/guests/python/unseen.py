"""Catches the faults that CPython only prints to stderr, such as a coroutine never awaited.

Nobody reads a guest's stderr, so the first such fault fails the run when it ends.
"""

import sys
import warnings
from typing import Any

from ripresa.guests.python import collector
from ripresa.protocol.errors import Failure


def catch() -> None:
    sys.unraisablehook = _on_unraisable
    warnings._warn_unawaited_coroutine = _on_never_awaited  # type: ignore[attr-defined]


def _on_unraisable(report: Any) -> None:
    """Handle an error with no caller to go to, such as one from a dropped generator's `finally`."""
    run = collector.current
    if run is None or not run.active:
        return
    if isinstance(report.exc_value, MemoryError):
        run.exhaust()
    elif run.sites.trace(report.exc_traceback):
        run.lose(report.exc_value, "the clean-up of a dropped object")


def _on_never_awaited(coroutine: Any) -> None:
    run = collector.current
    if run is None or not run.active:
        return
    place = run.sites.place(sys._getframe()) or run.root.place
    problem = f"{coroutine.__qualname__}(...) was never awaited, so it did not run; add `await`"
    # The cancelled task may have been about to await it, so this is only a warning.
    if run.cancelled_a_task:
        run.log(f"WARNING: {place}: {problem}")
    elif run.lost is None:
        run.lost = Failure("Error", "RuntimeError", problem, place=place)
