"""Writing lines and JSON. Programs choose much of what is shown, so all of it is escaped here."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TextIO, TypeAlias

import msgspec

from ripresa.util.escaping import visible, visible_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Span: TypeAlias = str | tuple[str, str]  # text, or text and its Rich style
Line: TypeAlias = Sequence[Span]


def text_of(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def width(text: str) -> int:
    """How many columns the text takes once it is written."""
    text = visible(text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def styled(line: Line) -> "Text":
    from rich.text import Text

    spans = [visible(s) if isinstance(s, str) else (visible(s[0]), s[1]) for s in line]
    return Text.assemble(*spans, no_wrap=True, overflow="ellipsis")


class Stream:
    """An output stream. It is styled only on a terminal, so elsewhere Rich is not imported."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.is_terminal = file.isatty()

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        return Console(file=self._file, markup=False, emoji=False, highlight=False)

    def write(self, lines: Iterable[Line]) -> None:
        if not self.is_terminal:
            self._send("".join(visible("".join(map(text_of, line))) + "\n" for line in lines))
        elif texts := [styled(line) for line in lines]:
            self.console.print(*texts, sep="\n", soft_wrap=True)

    def write_json(self, value: object) -> None:
        text = msgspec.json.encode(value).decode()
        if self.is_terminal:
            text = msgspec.json.format(text, indent=2)
        self._send(visible_json(text) + "\n")

    def _send(self, text: str) -> None:
        try:
            self._file.buffer.write(text.encode())
            self._file.buffer.flush()
        except BrokenPipeError:  # The reader has closed the pipe, which is no reason to stop a run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())


def reserve_stdout() -> Stream:
    """Give the one stream that still writes to stdout.

    Whatever other code or its subprocesses print from now on goes to stderr.
    """
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return Stream(reserved)
