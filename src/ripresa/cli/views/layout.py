"""The small pieces that views are made of."""

import time
from collections.abc import Mapping, Sequence

import msgspec

from ripresa.cli.terminal import Line, Span, text_of, width

# For runs and for steps.
_MARKS = {
    "pending": ("○", "yellow"),
    "queued": ("○", "dim"),
    "running": ("●", "cyan"),
    "waiting": ("○", "yellow"),
    "halted": ("■", "magenta"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("✗", "yellow"),
    "abandoned": ("-", "dim"),
}


def mark(status: str, label: str = "") -> Span:
    symbol, style = _MARKS[status]
    return f"{symbol} {label}".rstrip(), style


def done(text: str) -> Line:
    return [mark("completed"), " ", text]


def advice(purpose: str, command: str) -> Line:
    return [(f"  {purpose}: ", "dim"), (command, "cyan")]


def paragraph(lead: Span, text: str, style: str = "") -> list[Line]:
    """Text of any number of lines. Later ones are indented, so none looks like our own output."""
    first, *rest = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    indent = " " * width(text_of(lead))
    return [(lead, (first, style)), *((indent, (line, style)) for line in rest)]


def columns(rows: Sequence[Sequence[Span]], indent: str = "") -> list[Line]:
    """Align cells. Unlike a Rich table, this is quick over all the steps of a long run."""
    sizes = [[width(text_of(cell)) for cell in row] for row in rows]
    widest = [max(column) for column in zip(*sizes, strict=True)]
    lines: list[Line] = []
    for row, row_sizes in zip(rows, sizes, strict=True):
        line: list[Span] = []
        gap = indent
        for cell, size, room in zip(row, row_sizes, widest, strict=True):
            if size:
                line += [gap, cell]
                gap = ""
            gap += " " * (room - size + 2 if room else 0)
        lines.append(line)
    return lines


def table(heading: Sequence[str], rows: Sequence[Sequence[Span]]) -> list[Line]:
    return columns([[(name, "dim") for name in heading], *rows])


def facts(known: Mapping[str, str]) -> list[Line]:
    """Names and their values, without those that are empty."""
    return columns([[(name, "dim"), text] for name, text in known.items() if text], "  ")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def preview(value: object, length: int) -> str:
    return shortened(msgspec.json.format(msgspec.json.encode(value), indent=0).decode(), length)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {minutes}m" if hours else f"{minutes}m {whole_seconds}s"


def moment(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_seconds))
