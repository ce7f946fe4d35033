"""Reads the declarations in a workflow's source, which stand for what the app has registered."""

import ast
from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.plan import Plan
from ripresa.protocol.declarations import TAKEN_BY, Declaration, Parameters
from ripresa.protocol.python import DECLARED

_JSON_TYPES = ("str", "int", "float", "bool", "list", "dict", "Any")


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


def converts(plan: Plan[ast.Module]) -> bool:
    """Whether the guest may have to turn JSON into declared types, for which it needs pydantic."""
    if plan.has_typed_signals or plan.has_typed_queries:
        return True
    if not all(map(is_json_type, annotations_in(plan))):
        return True
    return plan.params.is_typed and not plan.function  # A workflow's is among those annotations.


def annotations_in(plan: Plan[ast.Module]) -> Iterator[ast.expr]:
    """The annotations of the declarations, by which a guest converts and checks values."""
    for path, file in plan.files.items() if plan.function else ():
        for node in ast.walk(file.tree):
            if any(map(declared_by, getattr(node, "decorator_list", ()))):
                is_entry = path == plan.entry and getattr(node, "name", "") == plan.function
                yield from filter(None, _annotations_of(node, takes_context=is_entry))


def _annotations_of(node: ast.AST, takes_context: bool) -> Iterator[ast.expr | None]:
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            yield from _annotations_of(member, takes_context=False)
    elif isinstance(node, ast.AnnAssign):
        yield node.annotation
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        yield from (each.annotation for each in parameters[takes_context:])
        yield node.returns


def is_json_type(annotation: ast.expr) -> bool:
    """Whether it surely names only JSON's own types, which can be checked without pydantic."""
    match annotation:
        case ast.Name(id=name):
            return name in _JSON_TYPES
        case ast.Subscript(value=one, slice=other) | ast.BinOp(left=one, right=other):
            return is_json_type(one) and is_json_type(other)
        case ast.Tuple(elts=parts):
            return all(map(is_json_type, parts))
    return isinstance(annotation, ast.Constant) and annotation.value is None
