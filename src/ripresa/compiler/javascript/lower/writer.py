"""Writes a file out with some parts replaced, and keeps all the others on their lines."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

from ripresa.compiler.javascript.lower.survey import File, Part

# A piece of output is new text with no line break, a part that is rewritten in its turn, or a range
# of source bytes that is copied as it is.
Piece: TypeAlias = str | Part | slice
Rule: TypeAlias = Callable[[Part], Sequence[Piece] | None]


class Writer:
    def __init__(self, file: File, rules: Mapping[str, Rule]) -> None:
        self._parts = file.parts
        self._data = file.plan.data
        self._rules = rules
        self._line_ends = list(accumulate(len(line) + 1 for line in self._data.split(b"\n")))
        self._line = 0
        self._out: list[bytes] = []

    def text(self, pieces: Iterable[Piece]) -> str:
        self._write(pieces)
        return b"".join(self._out).decode()

    def _write(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self._out.append(piece.encode())
            elif isinstance(piece, slice):
                self._copy(piece.start, piece.stop)
            else:
                position, index = piece.start, piece.index
                while index < piece.after:
                    part = self._parts[index]
                    rule = self._rules.get(part.type)
                    if rule is None or (replacement := rule(part)) is None:
                        index += 1
                        continue
                    self._copy(position, part.start)
                    self._write(replacement)
                    position, index = part.end, part.after
                self._copy(position, piece.end)

    def _copy(self, start: int, end: int) -> None:
        if start < end:
            behind = bisect_right(self._line_ends, start) - self._line
            text = b"\n" * behind + self._data[start:end]
            self._line += text.count(b"\n")
            self._out.append(text)


def within(part: Part, start: int | None = None, end: int | None = None) -> list[Piece]:
    """The pieces for a range of a part, by default all of it. Only its children are rewritten."""
    position = part.start if start is None else start
    end = part.end if end is None else end
    pieces: list[Piece] = []
    for child in part.children:
        if position <= child.start and child.end <= end:
            pieces += (slice(position, child.start), child)
            position = child.end
    return [*pieces, slice(position, end)]


def inside(part: Part) -> list[Piece]:
    """What stands between a part's brackets."""
    return within(part, part.start + 1, part.end - 1)


def in_place_of(name: Part, expression: str) -> list[Piece]:
    """Replaces a name, `this` or `super` with an expression that may be a call."""
    if name.type.startswith("shorthand_property_identifier"):
        return [f'["{name.text}"]:{expression}']
    # `new` would take the call's arguments for its own. Elsewhere, a parenthesis could continue
    # the line before.
    return [f"({expression})" if name.is_constructed() else expression]
