"""The rules that hold in every language: `run`, and the use of the operations in their table."""

from collections.abc import Iterator
from functools import lru_cache

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, fields_of
from ripresa.compiler.flow.heap import key_of
from ripresa.compiler.text import FILE_START, SourceFile
from ripresa.protocol.artifact import Diagnostic, Language
from ripresa.protocol.operations import OPERATIONS, PROPERTIES

_RUN = {"python": "def run(ctx):", "javascript": "function run(ctx) { ... }"}


def check_program(analysis: Analysis, language: Language) -> Iterator[Diagnostic]:
    yield from _check_run(analysis, language)
    for (file, node, _), name in analysis.context_reads:
        if name not in OPERATIONS and name not in PROPERTIES:
            fix = _nearest(name, (*OPERATIONS, *PROPERTIES))
            yield file.diagnostic(node.at, "unknown-operation", f"ctx has no {name!r:.60}", fix)
    for use in analysis.uses:
        file, node, _ = use.where
        if use.certain and isinstance(node, ir.Call):
            yield from _check_arguments(file, node, use.op)
        if OPERATIONS[use.op].parks:
            yield file.diagnostic(
                node.at,
                "needs-durable",
                f"ctx.{use.op} can outlast a process, so a transient run cannot use it",
                "run the program under the durable profile",
                profile="transient",
            )


def _check_run(analysis: Analysis, language: Language) -> Iterator[Diagnostic]:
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


def _check_arguments(file: SourceFile, call: ir.Call, op: str) -> Iterator[Diagnostic]:
    fields, count = fields_of(op), OPERATIONS[op].positional
    names = tuple(field.name for field in fields)
    arguments, entries = call.arguments, call.keywords
    usage = f"write ctx.{op}({', '.join(names[:count])}" + (
        f"{', ' if count else ''}{{{', '.join(names[count:])}}})" if names[count:] else ")"
    )

    def wrong(node: ir.Node, message: str) -> Diagnostic:
        return file.diagnostic(node.at, "bad-arguments", f"ctx.{op} {message}", usage)

    # What is spread, or computed, is left to the check that the host makes of every operation.
    is_open = any(isinstance(argument, ir.Spread) for argument in arguments)
    most = count + bool(names[count:])
    if not is_open and len(arguments) == most > count:
        last = arguments[-1]
        if isinstance(last, ir.Record):
            entries = last.entries + entries
        elif isinstance(last, ir.Template | ir.Items) or key_of(last) is not None:
            yield wrong(last, "takes its options by name")
        is_open = not isinstance(last, ir.Record)
    elif not is_open and len(arguments) > most:
        yield wrong(arguments[most], f"takes at most {most} argument{'s' * (most != 1)}")
    given = set(names[: min(len(arguments), count)])
    for entry in entries:
        name = key_of(entry.key)
        if name is None:
            is_open = True
        elif name not in names:
            message = f"ctx.{op} has no option {name!r:.60}"
            fix = _nearest(name, names[count:]) if names[count:] else usage
            yield file.diagnostic(entry.at, "unknown-option", message, fix)
        elif name in given and not is_open:
            yield wrong(entry, f"is given `{name}` twice")
        else:
            given.add(name)
    missing = [field.name for field in fields if field.required and field.name not in given]
    if missing and not is_open:
        yield wrong(call, f"needs `{missing[0]}`")


@lru_cache(maxsize=256)
def _nearest(name: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches  # only a faulty program pays for this import

    close = get_close_matches(name[:60], known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"there are: {', '.join(sorted(known))}"
