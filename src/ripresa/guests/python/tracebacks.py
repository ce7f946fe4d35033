"""A `traceback` for programs, which shows only the program's own frames, without their text.

The real module would read files, and show the paths of the library and the engine, which differ
between workers.
"""

import sys
import traceback
from collections.abc import Callable, Iterable
from traceback import FrameSummary, StackSummary, TracebackException
from types import FrameType, TracebackType
from typing import Any

from ripresa.guests.python.sites import Sites

_Frames = Iterable[tuple[FrameType, int]]


class _Tracebacks:
    """The module's functions for one run."""

    def __init__(self, sites: Sites, write: Callable[[str], None]) -> None:
        self._sites = sites
        self._write = write

    def _own(self, frames: Iterable[FrameSummary], limit: int | None) -> StackSummary:
        """A negative limit keeps the last frames."""
        kept = [
            (each.filename, each.lineno or 0, each.name, "")
            for each in frames
            if self._sites.is_own(each.filename)
        ]
        return StackSummary.from_list(kept[limit:] if limit and limit < 0 else kept[:limit])

    def _summary(self, frames: _Frames, limit: int | None) -> StackSummary:
        return self._own(StackSummary.extract(frames, lookup_lines=False), limit)

    def _print(self, lines: list[str], file: Any) -> None:
        (self._write if file is None else file.write)("".join(lines))

    def extract_tb(self, tb: TracebackType | None, limit: int | None = None) -> StackSummary:
        return self._summary(traceback.walk_tb(tb), limit)

    def extract_stack(self, f: FrameType | None = None, limit: int | None = None) -> StackSummary:
        frames = reversed(list(traceback.walk_stack(f or sys._getframe())))
        return self._summary(frames, limit and -limit)

    def format_tb(self, tb: TracebackType | None, limit: int | None = None) -> list[str]:
        return self.extract_tb(tb, limit).format()

    def format_stack(self, f: FrameType | None = None, limit: int | None = None) -> list[str]:
        return self.extract_stack(f, limit).format()

    def format_exception(
        self,
        exc: Any,
        /,
        value: Any = None,
        tb: TracebackType | None = None,
        limit: int | None = None,
        chain: bool = True,
    ) -> list[str]:
        if isinstance(exc, BaseException):
            value, tb = exc, exc.__traceback__
        report = TracebackException(type(value), value, tb, lookup_lines=False, compact=True)
        parts = [report]
        for part in parts:  # The list grows on the way.
            part.stack = self._own(part.stack, limit)
            parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
        return list(report.format(chain=chain))

    def format_exc(self, limit: int | None = None, chain: bool = True) -> str:
        return "".join(self.format_exception(sys.exception(), limit=limit, chain=chain))

    def print_tb(
        self, tb: TracebackType | None, limit: int | None = None, file: Any = None
    ) -> None:
        self._print(self.format_tb(tb, limit), file)

    def print_stack(
        self, f: FrameType | None = None, limit: int | None = None, file: Any = None
    ) -> None:
        self._print(self.format_stack(f, limit), file)

    def print_exception(
        self,
        exc: Any,
        /,
        value: Any = None,
        tb: TracebackType | None = None,
        limit: int | None = None,
        file: Any = None,
        chain: bool = True,
    ) -> None:
        self._print(self.format_exception(exc, value, tb, limit, chain), file)

    def print_exc(self, limit: int | None = None, file: Any = None, chain: bool = True) -> None:
        self._print([self.format_exc(limit, chain)], file)


def names(sites: Sites, write: Callable[[str], None]) -> dict[str, Any]:
    functions = _Tracebacks(sites, write)
    return {name: getattr(functions, name) for name in vars(_Tracebacks) if name[0] != "_"}
