"""Reads QuickJS stack text, and keeps the author's frames."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ripresa.protocol.errors import Failure

_FRAME = re.compile(r"^    at (?:(.*?) \()?(.+):(\d+):\d+\)?$", re.MULTILINE)
_LOWERED = "$ripresa_"  # starts the name of the generator that holds a lowered function's body
_INNER = "$ripresaBody_"  # the same, inside another generator whose default values may block


class Stacks:
    def __init__(self, paths: frozenset[str]) -> None:
        self._paths = paths

    def frames(self, raw: str) -> Iterator[tuple[str, str]]:
        """The "file:line" and function name of each frame, innermost first."""
        shell_follows = False
        for name, path, line in _FRAME.findall(raw):
            if path not in self._paths:
                # A lowered function that was called as an ordinary one is on the stack twice.
                shell_follows |= name == "runUnblockable"
            elif shell_follows:
                shell_follows = False
            else:
                shell_follows = name.startswith(_INNER)
                name = name.removeprefix(_INNER).removeprefix(_LOWERED)
                yield f"{path}:{line}", name or "<anonymous>"

    def located(self, failure: Failure) -> Failure:
        """Replaces a trace that holds raw stack text."""
        frames = list(self.frames("".join(failure.trace)))
        return replace(
            failure,
            place=frames[0][0] if frames else failure.place,
            trace=tuple(f"{place} in {name}" for place, name in reversed(frames)),
        )

    def failure_of_engine(self, text: str) -> Failure:
        """For an error that reached Python as text: its headline, then its stack."""
        headline, _, stack = text.partition("\n")
        name, _, message = headline.partition(": ")
        return self.located(Failure("Error", name, message, trace=(stack,)))
