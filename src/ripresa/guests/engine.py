"""The interface that each language implements, so that a guest process can run its programs."""

from collections.abc import Callable
from typing import Protocol

from ripresa.protocol.hostapi import Command, Event
from ripresa.protocol.limits import Limits


class Execution(Protocol):
    """One run of the program, with its own globals."""

    def feed(self, event: Event) -> list[Command]:
        """Deliver one event, and run the program until it can go no further.

        The program's own errors come back as a `Raise` command. `MemoryError` escapes, even if the
        program caught it, and ends the process. Only a `Query` may follow `Return`, `Raise` or
        `Halt`, and no event follows a `Query`. `Evicted` says that the engine has lost the run's
        state, so the host must replay it.
        """

    def close(self) -> None:
        """Forget the run. None of its `catch` or `finally` blocks has any effect."""


class Engine(Protocol):
    """The class `Engine` in `ripresa.guests.<language>.engine`.

    Its module is imported once, in the parent that guests are forked from, and starts no thread.
    If the language has packages, the module's `load_packages(names)` is called there too.
    """

    def __init__(self, code: bytes, limits: Limits, excuse_run: Callable[[], None]) -> None:
        """Load every file that will be needed, before confinement. Run no program code.

        The engine calls `excuse_run` once it knows that the feed under way will end in `Evicted`.
        If the process hangs or crashes after that call, the run is not blamed.
        """

    def open(self) -> Execution: ...
