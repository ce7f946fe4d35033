"""A source file, and the conversion of a parser's byte positions into lines and columns."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from ripresa.protocol.artifact import Diagnostic, Profile

# Where a parser says that a node is. Both count UTF-8 bytes.
#   `ast`:       (lineno, col_offset, end_lineno, end_col_offset)
#   tree-sitter: (start_byte, end_byte)
Position: TypeAlias = tuple[int, ...]

FILE_START: Position = (0, 0)

# A character count is kept for each block of this many bytes, so that finding a column does not
# cost the length of its line: a minified file is one line.
_BLOCK = 1024
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Place(NamedTuple):
    line: int  # from 1
    column: int  # from 1, in characters
    length: int  # in characters, up to the end of that line


class Shift(NamedTuple):
    """A range of bytes that was added to a file, and the author's byte before which it stands."""

    start: int
    end: int
    written_at: int


class Origin(NamedTuple):
    """The TypeScript that a file's text was made from."""

    written: "SourceFile"
    shifts: list[Shift]  # in order
    exported_types: frozenset[str]  # These are gone from the text, yet other files may name them.

    def position(self, position: Position) -> Position:
        return tuple(map(self._offset, position))

    def _offset(self, offset: int) -> int:
        index = bisect_right(self.shifts, offset, key=lambda shift: shift.start)
        if not index:
            return offset
        shift = self.shifts[index - 1]
        return shift.written_at + max(offset - shift.end, 0)


@dataclass(eq=False)
class SourceFile:
    path: str  # from the entry's folder, with "/"
    text: str
    origin: Origin | None = field(default=None, kw_only=True)

    @cached_property
    def data(self) -> bytes:
        return self.text.encode()

    def excerpt(self, position: Position) -> str:
        start, end = self._byte_range(position)
        return self.data[start:end].decode(errors="replace")

    def as_written(self, position: Position) -> str:
        """The excerpt in the author's own words, to show to a person."""
        if self.origin:
            return self.origin.written.excerpt(self.origin.position(position))
        return self.excerpt(position)

    def place(self, position: Position) -> Place:
        if self.origin:
            return self.origin.written.place(self.origin.position(position))
        start, end = self._byte_range(position)
        line = bisect_right(self._line_starts, start, hi=len(self._line_starts) - 1)
        first = self._characters_before(start)
        last = self._characters_before(min(end, self._line_starts[line] - 1))
        column = first - self._characters_before(self._line_starts[line - 1]) + 1
        return Place(line, column, max(last - first, 1))

    def diagnostic(
        self,
        position: Position,
        code: str,
        message: str,
        fix: str = "",
        *,
        severity: Literal["error", "warning"] = "error",
        profile: Profile | None = None,
    ) -> Diagnostic:
        return Diagnostic(code, message, self.path, *self.place(position), fix, severity, profile)

    def _byte_range(self, position: Position) -> tuple[int, int]:
        if len(position) == 2:
            return position[0], position[1]
        line, column, end_line, end_column = position
        return self._line_starts[line - 1] + column, self._line_starts[end_line - 1] + end_column

    @cached_property
    def _line_starts(self) -> list[int]:
        """The offset of each line's first byte, and then that of the line after the last."""
        return [0, *accumulate(len(line) + 1 for line in self.data.split(b"\n"))]

    @cached_property
    def _block_characters(self) -> list[int]:
        blocks = (self.data[at : at + _BLOCK] for at in range(0, len(self.data), _BLOCK))
        return [0, *accumulate(map(_characters, blocks))]

    def _characters_before(self, offset: int) -> int:
        if self.text.isascii():
            return offset
        block = offset // _BLOCK
        return self._block_characters[block] + _characters(self.data[block * _BLOCK : offset])


def _characters(data: bytes) -> int:
    return len(data.translate(None, _CONTINUATION_BYTES))
