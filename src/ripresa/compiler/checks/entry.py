"""Checks what the entry file declares: `run`, and `CAPABILITIES`."""

import re
from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.flow.cells import Where
from ripresa.compiler.text import FILE_START
from ripresa.protocol.artifact import Diagnostic, Language

_RUN = {"python": "def run(ctx):", "javascript": "function run(ctx) { ... }"}
_GATHER = {
    "python": "take one parameter after ctx, such as a model or a dataclass with these as fields",
    "javascript": "take one object after ctx, as in `function run(ctx, { a, b })`",
}
_NAME_OR_PATTERN = re.compile(r"[\w*?\[][\w.:/*?\[\]!-]*")


def check_run(analysis: Analysis, language: Language) -> Iterator[Diagnostic]:
    entry, fix = next(iter(analysis.modules.values())), f"write `{_RUN[language]}` at the top level"
    if analysis.run is None:
        yield entry.file.diagnostic(FILE_START, "no-run", "there is no function `run`", fix)
    # Behind a decorator `run` may seem to be several functions, and it is enough that one fits.
    misfits = [list(_misfits(where, language, fix)) for where in analysis.run or ()]
    if all(misfits):
        yield from (problem for problems in misfits for problem in problems)


def _misfits(where: Where, language: Language, fix: str) -> Iterator[Diagnostic]:
    file, function, _ = where
    assert isinstance(function, ir.Function)
    kinds = [parameter.kind for parameter in function.parameters]
    needed = [
        parameter
        for index, parameter in enumerate(function.parameters)
        if (parameter.kind == "keyword" or (parameter.kind == "positional" and index > 1))
        and not parameter.default
    ]
    name = function.name or "run"
    if function.is_generator:
        message = f"`{name}` is a generator, so calling it would do nothing"
        yield file.diagnostic(function.at, "bad-run", message, fix)
    elif "positional" not in kinds and "rest" not in kinds:
        if language == "python":  # A JavaScript function may ignore its arguments.
            yield file.diagnostic(function.at, "bad-run", f"`{name}` has no parameter for ctx", fix)
    elif needed:
        message = f"`{name}` is given only ctx and the params, both by position"
        yield file.diagnostic(needed[0].at, "bad-run", message, _GATHER[language])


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
