"""Faults that CPython only prints to stderr, which nobody reads. They fail a run at its end."""

import sys
import warnings
from typing import Any

from ripresa.guests.python import collector
from ripresa.protocol.errors import Failure


def catch() -> None:
    sys.unraisablehook = _on_unraisable
    warnings._warn_unawaited_coroutine = _on_never_awaited  # type: ignore[attr-defined]


def _on_unraisable(report: Any) -> None:
    """An error has no caller to go to, as in the `finally` of a generator that was dropped."""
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
    if run.cancelled_a_task:  # which may have been about to await it
        run.log(f"WARNING: {place}: {problem}")
    elif run.lost is None:
        run.lost = Failure("Error", "RuntimeError", problem, place=place)
