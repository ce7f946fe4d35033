"""Gives an operation's arguments the names of its fields, as the guests do."""

from typing import Any

from msgspec import Raw, Struct

from ripresa.compiler import ir
from ripresa.compiler.analysis import Use, fields_of
from ripresa.compiler.checks import typed
from ripresa.compiler.checks.literals import Literals
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.text import SourceFile
from ripresa.protocol.artifact import Diagnostic, Known, Span
from ripresa.protocol.operations import OPERATIONS, TakenRequest
from ripresa.util.spelling import closest, nearest

# A field of one of these types can take an object. In any other position, an object that is the
# last argument holds the options.
_MAY_BE_OBJECT = (Raw, Any, TakenRequest)


class Binding(Struct):
    """The arguments of one call of an operation, by field, as far as the source shows them."""

    use: Use
    at: Span
    fields: dict[str, Known] = {}
    complete: bool = True  # False if the call may give fields that the source does not show.
    problems: list[Diagnostic] = []

    def problem(self, at: Span, code: str, message: str, fix: str) -> Diagnostic:
        return Diagnostic(code, message, self.use.where.file.path, *at, fix)

    def refuse(self, at: Span, message: str) -> None:
        op = self.use.op
        self.problems.append(self.problem(at, "bad-arguments", f"ctx.{op} {message}", usage(op)))


def usage(op: str) -> str:
    names, count = OPERATIONS[op].__struct_fields__, OPERATIONS[op].positional
    options = [f"{{{', '.join(names[count:])}}}"] if names[count:] else []
    return f"write ctx.{op}({', '.join([*names[:count], *options])})"


def bind_all(tree: Tree) -> list[Binding]:
    readers: dict[SourceFile, Literals] = {
        module.file: Literals(tree, module.file) for module in tree.analysis.modules.values()
    }
    return [
        _bind(tree, use, call, readers[use.where.file])
        for call, use in tree.operations.items()
        if isinstance(call, ir.CallExpr)
    ]


def _bind(tree: Tree, use: Use, call: ir.CallExpr, literals: Literals) -> Binding:
    binding = Binding(use, use.where.file.place(call.at))
    given: list[Known] = []
    arguments = list(call.arguments)
    while arguments and literals.is_undefined(arguments[-1]):
        arguments.pop()
    for argument in arguments:
        if isinstance(argument, ir.Spread):
            binding.complete = False
            break
        given.append(literals.read(argument))
    keywords = literals.record(call, call.keywords) if call.keywords else None
    if tree.is_python and not _as_string_form(tree, binding, given, keywords):
        return binding
    options = _take_options(binding, given) if binding.complete else None
    names = OPERATIONS[use.op].__struct_fields__[: OPERATIONS[use.op].positional]
    binding.fields = dict(zip(names, given, strict=False))
    for named in filter(None, (options, keywords)):
        _add_named(binding, named)
    missing = [f.name for f in fields_of(use.op) if f.required and f.name not in binding.fields]
    if missing and binding.complete:
        binding.refuse(binding.at, f"needs `{missing[0]}`")
    return binding


def _as_string_form(
    tree: Tree, binding: Binding, given: list[Known], keywords: Known | None
) -> bool:
    """Rewrites the arguments of a typed call in place. It is False if they cannot be known."""
    use = binding.use
    if use.op == "wait_signal" and len(given) > 1 and given[1].kind == "unknown":
        del given[1]  # It is the payload's type, or else options that the source does not show.
        binding.complete = False
    if not tree.analysis.walk.flow.has_declarations:
        return True
    try:
        return typed.rewrite(use, binding.at, given, keywords, binding.complete)
    except TypeError as error:
        message, _, fix = str(error).partition("; ")
        binding.problems.append(binding.problem(binding.at, "bad-arguments", message, fix))
        return False


def _take_options(binding: Binding, given: list[Known]) -> Known | None:
    """Takes the last argument off the list if it is the object of options."""
    fields, count = fields_of(binding.use.op), OPERATIONS[binding.use.op].positional
    most = count + (len(fields) > count)
    if len(given) > most:
        binding.refuse(given[most].at, f"takes at most {most} argument{'s' * (most != 1)}")
    elif len(given) > count:
        if given[-1].kind == "object":
            return given.pop()
        if given[-1].kind != "unknown":
            binding.refuse(given[-1].at, "takes its options by name")
        binding.complete = False
    elif given and given[-1].kind == "object":
        field = fields[len(given) - 1]
        if field.type not in _MAY_BE_OBJECT or field.name == "fn":
            return given.pop()
    return None


def _add_named(binding: Binding, named: Known) -> None:
    op = binding.use.op
    names, count = OPERATIONS[op].__struct_fields__, OPERATIONS[op].positional
    binding.complete &= named.complete and named.kind == "object"
    for spelt, part in named.parts.items():
        name = "operation" if spelt == "op" and "operation" in names else spelt
        at = part.key or part.at
        if name not in names:
            fix = nearest(name, names[count:]) if names[count:] else usage(op)
            if "args" in names and not closest(name, names[count:]):
                fix += '; what it passes on goes in `args`, as in {"id": 7}'
            message = f"ctx.{op} has no option {name!r:.60}"
            binding.problems.append(binding.problem(at, "unknown-option", message, fix))
            # It may be a misspelling of a required field, which should then not be reported too.
            binding.complete = False
        elif name in binding.fields:
            binding.refuse(at, f"is given `{name}` twice")
        else:
            binding.fields[name] = part
