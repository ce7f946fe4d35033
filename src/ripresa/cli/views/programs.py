"""Diagnostics and manifests."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ripresa.cli.terminal import Line, width
from ripresa.cli.views.layout import count, facts, mark, paragraph, preview
from ripresa.protocol.artifact import Diagnostic, Manifest, Source

if TYPE_CHECKING:
    from ripresa.client.checking import RoleAccess

_STYLES = {"error": "bold red", "warning": "bold yellow"}
# A longer line, such as minified code, is shortened to the part around the caret.
_EXCERPT_CHARS = 100
_SCHEMA_CHARS = 2000


def diagnostics(found: Sequence[Diagnostic], source: Source, folder: Path) -> Iterator[Line]:
    files = {name: text.split("\n") for name, text in source.files.items()}
    for each in sorted(found, key=lambda each: (each.file, each.line, each.column)):
        style, margin = _STYLES[each.severity], " " * len(str(each.line))
        yield from paragraph((f"{each.severity}[{each.code}]: ", style), each.message, "bold")
        yield [(f"{margin} ┌ ", "dim"), f"{folder / each.file}:{each.line}:{each.column}"]
        for text in files.get(each.file, [])[each.line - 1 : each.line]:
            before, marked, after = _excerpt(text, each.column - 1, each.length)
            yield [(f"{each.line} │ ", "dim"), before, marked, after]
            carets = "^" * max(width(marked), 1)
            yield [(f"{margin} │ ", "dim"), " " * width(before), (carets, style)]
        if each.fix:
            yield from paragraph((f"{margin} └ fix: ", "dim"), each.fix, "green")
        yield []


def _excerpt(line: str, at: int, length: int) -> tuple[str, str, str]:
    start = 0 if at < _EXCERPT_CHARS - 20 else at - _EXCERPT_CHARS // 2
    end = start + _EXCERPT_CHARS
    past = min(at + length, end)
    before = ("…" if start else "") + line[start:at]
    return before, line[at:past], line[past:end] + ("…" if end < len(line) else "")


def verdict(program: Path | str, found: Sequence[Diagnostic]) -> Line:
    errors = sum(each.severity == "error" for each in found)
    tally = {"error": errors, "warning": len(found) - errors}
    summary = ", ".join(count(number, noun) for noun, number in tally.items() if number)
    status = "failed" if errors else "completed"
    return [mark(status), " ", (str(program), "bold"), f": {summary or 'no problems'}"]


def manifest(granted: Manifest, params_schema: object = None) -> list[Line]:
    notes = dict.fromkeys(granted.guessed, " (guessed)")
    sections = {
        section: ", ".join(name + notes.get(f"{section}:{name}", "") for name in names)
        for section, names in granted.sections().items()
    }
    return facts(
        sections | {"params": preview(params_schema, _SCHEMA_CHARS) if params_schema else ""}
    )


def roles(found: Mapping[str, "RoleAccess"]) -> Iterator[Line]:
    for name, access in found.items():
        notes = dict.fromkeys(access.need_approval, " (needs approval)")
        notes |= dict.fromkeys(access.denied, " (denied by policy)")
        writes = "any path" if access.paths is None else ", ".join(access.paths) or "nothing"
        hosts = "any" if access.network is True else ", ".join(access.network or ())
        yield []
        yield [("role ", "dim"), (name, "bold")]
        yield from facts(
            {
                "model": access.model or "",
                "command": shlex.join(access.command or ()),
                "tools": ", ".join(each + notes.get(each, "") for each in access.tools),
                "knowledge": ", ".join(each + notes.get(each, "") for each in access.knowledge),
                "writes": writes,
                "never writes": ", ".join(access.deny_paths),
                "never reads": ", ".join(access.deny_read),
                "also reads": ", ".join(access.readable),
                "variables": ", ".join(access.env),
                "network": hosts or ("its model only" if access.model else "none"),
            }
        )
