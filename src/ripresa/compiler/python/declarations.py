"""Reads the declarations in a workflow's source, which stand for what the app has registered."""

import ast

from ripresa.compiler import ir
from ripresa.protocol.declarations import TAKEN_BY, Declaration, Parameters
from ripresa.protocol.python import DECLARED


def declared_by(decorator: ast.expr) -> tuple[str, str] | None:
    """The kind and the name, if this decorator marks a declaration."""
    match decorator:
        case ast.Call(ast.Name(id=called), [ast.Constant(str(kind)), ast.Constant(str(name))]):
            return (kind, name) if called == DECLARED and kind in TAKEN_BY else None
    return None


def declare(kind: str, name: str, definition: ast.stmt, node: ir.Node) -> ir.Node:
    """The IR of a marked definition.

    A function without a body becomes a constant, so the flow follows it as exactly as a name.
    """
    if isinstance(node, ir.Function):
        if kind != "workflow":
            return ir.Const(node.at, Declaration(kind, name, _parameters(node.parameters)))
        node.declaration = Declaration(kind, name, Parameters())
    elif isinstance(node, ir.Class) and isinstance(definition, ast.ClassDef):
        with_values = [
            line.target.id
            for line in definition.body
            if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name) and line.value
        ]
        node.declaration = Declaration(kind, name, Parameters.of_machine(node.fields, with_values))
        for line in node.body if kind == "entity" else ():
            if isinstance(line, ir.Assign) and isinstance(method := line.value, ir.Function):
                parameters = _parameters(method.parameters[1:])
                line.value = ir.Const(method.at, Declaration(kind, name, parameters, method.name))
    elif isinstance(node, ir.CallExpr):  # Other decorators are applied first.
        node.arguments[0] = declare(kind, name, definition, node.arguments[0])
    return node


def _parameters(parameters: list[ir.Parameter]) -> Parameters:
    named = [(each.keyword, each) for each in parameters if each.keyword]
    return Parameters(
        tuple(name for name, each in named if each.kind == "positional"),
        tuple(name for name, each in named if each.kind == "keyword"),
        tuple(name for name, each in named if each.default),
        any(each.kind == "keywords" for each in parameters),
    )
