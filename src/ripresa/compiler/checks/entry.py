"""Checks what the entry file declares: `run`, and `CAPABILITIES`."""

import re
from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.text import FILE_START
from ripresa.protocol.artifact import Diagnostic, Language

_RUN = {"python": "def run(ctx):", "javascript": "function run(ctx) { ... }"}
_NAME_OR_PATTERN = re.compile(r"[\w*?\[][\w.:/*?\[\]!-]*")


def check_run(analysis: Analysis, language: Language) -> Iterator[Diagnostic]:
    entry, fix = next(iter(analysis.modules.values())), f"write `{_RUN[language]}` at the top level"
    if analysis.run is None:
        yield entry.file.diagnostic(FILE_START, "no-run", "there is no function `run`", fix)
    for file, function, _ in analysis.run or ():
        assert isinstance(function, ir.Function)
        kinds = [parameter.kind for parameter in function.parameters]
        needed = [
            parameter
            for parameter in function.parameters[1:]
            if parameter.kind in ("positional", "keyword") and not parameter.default
        ]
        if function.is_generator:
            message = "`run` is a generator, so calling it would do nothing"
        elif "positional" not in kinds and "rest" not in kinds:
            message = "`run` has no parameter for ctx"
        elif needed:
            message = "`run` is given only ctx; its input is ctx.params"
        else:
            continue
        yield file.diagnostic(function.at, "bad-run", message, fix)


def check_declared(tree: Tree) -> Iterator[Diagnostic]:
    entry = next(iter(tree.analysis.modules.values()))
    variable = entry.variables.get("CAPABILITIES")
    if variable is None:
        return
    places = {}
    for name in tree.writes[variable]:
        match tree.slots[name].holder:
            case ir.Assign(value=ir.Items(items=items)):
                places = {item.value: item.at for item in items if isinstance(item, ir.Const)}
    first = next((name.at for name in tree.writes[variable]), FILE_START)
    for pattern in sorted(tree.analysis.declared or ()):
        if not _NAME_OR_PATTERN.fullmatch(pattern):
            yield entry.file.diagnostic(
                places.get(pattern, first),
                "bad-capability-name",
                f"{pattern!r:.60} cannot match the name of any capability",
                'give one name or glob pattern in each text, as in ["orders.*", "mail.send"]',
            )
