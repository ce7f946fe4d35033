"""Checks that branches are functions, and that critical sections use only what they may."""

from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.checks.tree import Tree
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.operations import OPERATIONS


def check_branches(tree: Tree) -> Iterator[Diagnostic]:
    """Finds the call of a step where a function that makes the call is wanted."""
    wrapper = "lambda:" if tree.is_python else "() =>"
    for fork, use in tree.operations.items():
        match fork:
            case ir.CallExpr(arguments=[ir.Items(items=branches), *_]):
                pass
            case ir.CallExpr(arguments=[ir.Record(entries=entries), *_]):
                branches = [entry.value for entry in entries if entry.key]
            case _:
                continue
        for branch in branches if "fns" in OPERATIONS[use.op].__struct_fields__ else ():
            inner = tree.operations.get(branch)
            if inner and OPERATIONS[inner.op].mode == "step":
                message = f"a branch of ctx.{use.op} must be a function, and this is a call"
                fix = f"write `{wrapper} ctx.{inner.op}(...)`"
                yield use.where.file.diagnostic(branch.at, "bad-branch", message, fix)


def check_sections(tree: Tree) -> Iterator[Diagnostic]:
    locks = {call: use for call, use in tree.operations.items() if use.op == "lock"}
    sections = {use.branches[0] for use in locks.values() if len(use.branches) == 1}

    def is_locked(call: ir.Node) -> bool:
        # A function around the call is inside the section only if it turns out to be a branch.
        within: ir.Function | None = None
        for holder, field in tree.around(call):
            if isinstance(holder, ir.Function):
                if within:
                    return False
                if holder in sections:
                    return True
                within = holder
            elif holder in tree.operations and within in tree.operations[holder].branches:
                within = None
            elif isinstance(holder, ir.With) and field == "body" and holder.manager in locks:
                return within is None
        return False

    for call, use in tree.operations.items() if locks else ():
        if not OPERATIONS[use.op].in_section and is_locked(call):
            message = f"ctx.{use.op} cannot be used inside a critical section"
            nested = "name all the entities in the outer ctx.lock"
            fix = nested if use.op == "lock" else "move it before or after the ctx.lock"
            yield use.where.file.diagnostic(call.at, "locked-operation", message, fix)
