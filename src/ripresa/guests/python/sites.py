"""Reads the interpreter's frames to find which of the author's functions and lines is running."""

from types import FrameType, TracebackType
from typing import NamedTuple

from ripresa.protocol.python import Lowered
from ripresa.protocol.step_keys import function_label


class Caller(NamedTuple):
    """The code that calls an operation."""

    function: str  # This is its name as it appears in step keys.
    place: str  # This is "file:line", or "" if none of the author's frames is on the stack.
    old_fork_site: str | None = None  # See `guests/old_keys.py`.


class Sites:
    def __init__(self, program: Lowered) -> None:
        self._files = program.code
        self.old_fork_sites = program.old_fork_sites
        # Code objects are slow to hash, so the cache goes by their addresses. That is safe, since
        # they live as long as the engine.
        self._calls: dict[int, dict[int, Caller]] = {}

    def of_call(self, frame: FrameType) -> Caller:
        """Describes the call that `frame` is making."""
        try:
            return self._calls[id(frame.f_code)][frame.f_lasti]
        except KeyError:
            pass
        code = frame.f_code
        path = code.co_filename
        if path not in self._files:
            return Caller(function_label(""), self.place(frame))
        function = function_label(code.co_qualname)
        # Calls are looked up by where they end. In a chain of methods that spans lines, CPython
        # reports a different start from the parser's, but the same end.
        self._calls[id(code)] = {
            2 * index: Caller(
                function, f"{path}:{line}", self.old_fork_sites.get((path, end_line or 0, end or 0))
            )
            for index, (line, end_line, _, end) in enumerate(code.co_positions())
        }
        return self._calls[id(code)][frame.f_lasti]

    def is_own(self, path: str) -> bool:
        return path in self._files

    def place(self, frame: FrameType | None) -> str:
        """Return where the nearest of the author's frames is, or "" if there is none."""
        while frame is not None:
            if frame.f_code.co_filename in self._files:
                return f"{frame.f_code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        return ""

    def trace(self, traceback: TracebackType | None) -> list[tuple[str, str]]:
        """Return the place and function of each of the author's frames, outermost first."""
        frames = []
        while traceback is not None:
            code = traceback.tb_frame.f_code
            if code.co_filename in self._files:
                frames.append((f"{code.co_filename}:{traceback.tb_lineno}", code.co_name))
            traceback = traceback.tb_next
        return frames
