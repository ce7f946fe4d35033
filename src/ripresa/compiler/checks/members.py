"""Checks that `ctx` has the members that are read from it."""

from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.flow.heap import key_of
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.operations import OPERATIONS, PROPERTIES
from ripresa.util.spelling import nearest

_OF_EVERY_OBJECT = ("__class__", "__doc__", "constructor", "hasOwnProperty", "toString")


def check_members(tree: Tree) -> Iterator[Diagnostic]:
    """A member whose absence the program allows for, anywhere, gets only a warning."""
    known = (*OPERATIONS, *PROPERTIES)
    missing = [
        (where, name)
        for where, name in tree.analysis.context_reads
        if name not in known and name not in _OF_EVERY_OBJECT
    ]
    optional = {name for where, name in missing if _is_probe(tree, where.node)}
    optional.update(_asked_for(tree) if missing else ())
    for (file, node, _), name in missing:
        yield file.diagnostic(
            node.at,
            "unknown-operation",
            f"ctx has no {name!r:.60}",
            nearest(name, known),
            severity="warning" if name in optional else "error",
        )


def _is_probe(tree: Tree, read: ir.Node) -> bool:
    if tree.is_python:
        return any(
            isinstance(holder, ir.Try) and field == "body" and _catches_absence(holder)
            for holder, field in tree.around(read)
        )
    holder, field = tree.slots[read]
    match holder:
        case ir.CallExpr(optional=True) | ir.Member(optional=True):
            return field in ("callee", "obj")
        case ir.ShortCircuit():
            return holder.operands[-1] is not read or tree.slots[holder].field == "test"
    has_default = isinstance(read, ir.Entry) and isinstance(read.value, ir.Default)
    return has_default or field == "test" or isinstance(holder, ir.Inspect)


def _catches_absence(node: ir.Try) -> bool:
    tests = [arm.test for arm in node.handlers]
    return any(isinstance(test, ir.Name) and test.name == "AttributeError" for test in tests)


def _asked_for(tree: Tree) -> Iterator[str]:
    """The names in `hasattr(x, "name")`, `"name" in x` and `ctx.name = x`."""
    for node in tree.slots:
        match node:
            case (
                ir.CallExpr(callee=ir.Name(name="hasattr"), arguments=[_, name])
                | ir.Inspect(operands=[name, ir.Name()])
                | ir.Assign(target=ir.Member(obj=ir.Name(name="ctx"), key=name))
            ):
                yield key_of(name) or ""
