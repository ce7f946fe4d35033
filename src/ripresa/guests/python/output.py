"""Collects what a run prints into the lines of its log."""

import io
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ripresa.guests.python.failures import TEXT_LENGTH, clipped
from ripresa.guests.python.run import GuestRun


class Stream(io.TextIOBase):
    """A `sys.stdout` or `sys.stderr`."""

    encoding = "utf-8"

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, text: str, /) -> int:
        self._write(text)
        return len(text)


class Output:
    def __init__(self, run: GuestRun, modules: Mapping[str, ModuleType]) -> None:
        self._run = run
        self._modules = modules  # the run's copies of the library's
        # The start of the line that is being collected, and the length of all of it.
        self.line: list[str] = []
        self._length = 0

    def print(
        self,
        *values: object,
        sep: str | None = None,
        end: str | None = None,
        file: Any = None,
        flush: bool = False,
    ) -> None:
        if file is None and "sys" in self._modules:
            file = self._modules["sys"].stdout  # The program may have replaced it.
        if file is not None:
            print(*values, sep=sep, end=end, file=file, flush=flush)
        else:
            text = (" " if sep is None else sep).join(map(str, values))
            self.write(text + ("\n" if end is None else end))

    def write(self, text: str) -> None:
        if text and self._run.active:
            part = text.removesuffix("\n")
            if self._length < TEXT_LENGTH:
                self.line.append(part)
            self._length += len(part)
            if len(part) < len(text):
                self.flush()

    def flush(self) -> None:
        """Log the part of a line that has been collected so far."""
        text, run = "".join(self.line), self._run
        run.notes.add("log", clipped(text, self._length - len(text)), run.commands)
        self.line.clear()
        self._length = 0


# This belongs to the run that is being fed. It is None between events.
current: Output | None = None
