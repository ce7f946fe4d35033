"""Parses the stack traces of QuickJS, and keeps only the frames of the program's own files."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ripresa.protocol.errors import Failure
from ripresa.protocol.javascript import ABSENT_GLOBALS

_FRAME = re.compile(r"^    at (?:(.*?) \()?(.+):(\d+):\d+\)?$", re.MULTILINE)
# The compiler moves the body of a function that may block into a generator, whose name has this
# prefix.
_LOWERED = "$ripresa_"
# If the function's default values may block too, the body is in a second, inner generator with this
# prefix.
_INNER = "$ripresaBody_"


class Stacks:
    def __init__(self, paths: frozenset[str]) -> None:
        self._paths = paths

    def frames(self, raw: str) -> Iterator[tuple[str, str]]:
        """Yield the "file:line" and the function name of each frame, innermost first."""
        shell_follows = False
        for name, path, line in _FRAME.findall(raw):
            if path not in self._paths:
                # A lowered function that was called as an ordinary one is on the stack twice, as
                # the generator and as the shell around it. We skip the shell.
                shell_follows |= name == "runUnblockable"
            elif shell_follows:
                shell_follows = False
            else:
                shell_follows = name.startswith(_INNER)
                name = name.removeprefix(_INNER).removeprefix(_LOWERED)
                yield f"{path}:{line}", name or "<anonymous>"

    def located(self, failure: Failure) -> Failure:
        """Replace the raw stack text in a failure's trace with the program's own frames.

        If it names a global that programs do not have, also say what to write instead.
        """
        frames = list(self.frames("".join(failure.trace)))
        absent = failure.message.removesuffix(" is not defined")
        if failure.type == "ReferenceError" and absent in ABSENT_GLOBALS:
            message = f"{failure.message} in a program; {ABSENT_GLOBALS[absent]}"
            failure = replace(failure, message=message)
        return replace(
            failure,
            place=frames[0][0] if frames else failure.place,
            trace=tuple(f"{place} in {name}" for place, name in reversed(frames)),
        )

    def failure_of_engine(self, text: str) -> Failure:
        """Describe an error that came to Python as text: a headline, and then its stack."""
        headline, _, stack = text.partition("\n")
        name, _, message = headline.partition(": ")
        return self.located(Failure("Error", name, message, trace=(stack,)))
