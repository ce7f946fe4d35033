"""Treats Python's `"a.{}".format(x)` and `"a.%s" % x` as templates, so that their names are proven.

Only a literal text with plain fields counts. Anything else gives a value that is not known.
"""

from string import Formatter

from ripresa.compiler import ir
from ripresa.compiler.flow.calls import Calls, method_name
from ripresa.compiler.flow.cells import CONSTANT, Cell, Join
from ripresa.compiler.flow.values import Invocation, Object


def template(parts: list[Cell]) -> Cell:
    return Cell([CONSTANT], Join(parts, as_text=True), delivered=1)


def prefix_of(cell: Cell) -> str:
    """The literal text that the cell's value starts with, if it is a template or a sum."""
    first = (
        cell.recipe.parts[0].recipe if isinstance(cell.recipe, Join) and cell.recipe.parts else ""
    )
    return first if isinstance(first, str) else ""


def formatted(flow: Calls, node: ir.CallExpr, call: Invocation) -> Cell | None:
    match node.callee:
        case ir.Member(obj=ir.Const(value=str(text))) if method_name(node) == "format":
            pass
        case _:
            return None
    try:
        pieces = list(Formatter().parse(text))
    except ValueError:
        return None
    given = {str(index): cell for index, cell in enumerate(call.given.positional)}
    given |= call.given.keywords
    parts, unnamed = [], 0
    for literal, field, spec, conversion in pieces:
        parts.append(flow.constant(literal))
        if field == "":
            field, unnamed = str(unnamed), unnamed + 1
        if field is not None:
            if spec or conversion or field not in given:
                return None
            parts.append(given[field])
    return template(parts)


def interpolated(flow: Calls, node: ir.Operator, operands: list[Cell]) -> Cell | None:
    match node:
        case ir.Operator(symbol="Mod", operands=[ir.Const(value=str(text)), right]):
            first, *rest = text.split("%s")
        case _:
            return None
    values = operands[1:]
    if isinstance(right, ir.Items):
        if not right.is_tuple or not isinstance(made := values[0].values[0], Object) or made.rest:
            return None
        values = list(made.fields.values())
    if len(values) != len(rest) or text.count("%") != len(rest):
        return None
    parts = [flow.constant(first)]
    for value, literal in zip(values, rest, strict=True):
        parts += [value, flow.constant(literal)]
    return template(parts)
