"""Writes the declarations that stand for capabilities, machines, entities and workflows."""

import ast
from collections.abc import Container
from typing import NamedTuple

from ripresa.compiler.python.extract.modules import Scope
from ripresa.compiler.python.extract.uses import Function, parameters_of, uses_in_annotation
from ripresa.protocol.python import DECLARED

_CONTEXTS = ("StepContext", "EntityContext")


class Declaration(NamedTuple):
    kind: str
    name: str

    def decorator(self) -> str:
        return f'@{DECLARED}("{self.kind}", "{self.name}")'


class Signature(NamedTuple):
    """A function of which a program gets no more than the parameters and the type of the result."""

    node: Function
    context: ast.arg | None  # Callers do not pass it.

    def annotations(self) -> list[ast.expr]:
        parameters = parameters_of(self.node.args)
        return [each.annotation for each in parameters if each.annotation and each != self.context]

    def text(self, carried: Container[object]) -> str:
        """The definition, on one line. Only the annotations that are `carried` are written."""
        arguments = self.node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        optional = positional[len(positional) - len(arguments.defaults) :]
        keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        optional += (each for each, default in keywords if default)

        def written(each: ast.arg) -> str:
            is_typed = each.annotation in carried
            annotation = f": {ast.unparse(each.annotation)}" if each.annotation and is_typed else ""
            return each.arg + annotation + (" = ..." if each in optional else "")

        parts = [written(each) for each in positional if each != self.context]
        if named := [written(each) for each in arguments.kwonlyargs if each != self.context]:
            parts += ["*", *named]
        if arguments.kwarg:
            parts.append(f"**{written(arguments.kwarg)}")
        result = f" -> {ast.unparse(self.node.returns)}" if self.node.returns else ""
        return f"def {self.node.name}({', '.join(parts)}){result}: ..."


def signature_of(node: Function, scope: Scope, kind: str) -> Signature:
    parameters = parameters_of(node.args)
    if kind != "workflow":
        parameters = [each for each in parameters if _is_context(each.annotation, scope)]
    return Signature(node, parameters[0] if parameters else None)


def _is_context(annotation: ast.expr | None, scope: Scope) -> bool:
    for use in uses_in_annotation(annotation, "hint") if annotation else ():
        value = scope.values_along(use.path)[-1]
        if issubclass(type(value), type):
            return value.__name__ in _CONTEXTS and value.__module__.startswith("ripresa.")
        return use.path[-1] in _CONTEXTS
    return False
