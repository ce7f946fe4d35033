"""From the interpreter's frames to places in the author's source."""

from types import FrameType, TracebackType

from ripresa.protocol.python import Lowered


class Sites:
    def __init__(self, program: Lowered) -> None:
        self._files = program.code
        self._ids = program.sites
        # By the address of a code object, which lives as long as the engine: hashing one is slow.
        self._calls: dict[int, dict[int, tuple[str | None, str]]] = {}

    def of_call(self, frame: FrameType) -> tuple[str | None, str]:
        """The site id and the place of the call that `frame` is making; None and "" if unknown."""
        try:
            return self._calls[id(frame.f_code)][frame.f_lasti]
        except KeyError:
            pass
        code = frame.f_code
        path = code.co_filename
        if path not in self._files:
            return None, self.place(frame)
        # A call's start moves in a method chain that spans lines, but its end does not.
        self._calls[id(code)] = {
            2 * index: (self._ids.get((path, end_line or 0, end or 0)), f"{path}:{line}")
            for index, (line, end_line, _, end) in enumerate(code.co_positions())
        }
        return self._calls[id(code)][frame.f_lasti]

    def place(self, frame: FrameType | None) -> str:
        """Where the nearest of the author's frames is, or "" if there is none."""
        while frame is not None:
            if frame.f_code.co_filename in self._files:
                return f"{frame.f_code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        return ""

    def trace(self, traceback: TracebackType | None) -> list[tuple[str, str]]:
        """The author's frames, outermost first, as place and function."""
        frames = []
        while traceback is not None:
            code = traceback.tb_frame.f_code
            if code.co_filename in self._files:
                frames.append((f"{code.co_filename}:{traceback.tb_lineno}", code.co_name))
            traceback = traceback.tb_next
        return frames
