"""Writes the declarations that stand for capabilities, machines, entities and workflows."""

import ast
import dataclasses
from collections.abc import Container
from inspect import get_annotations, getattr_static
from typing import NamedTuple

from ripresa.compiler.python.extract.modules import Scope
from ripresa.compiler.python.extract.uses import Function, parameters_of, uses_in_annotation
from ripresa.protocol.python import DECLARED, FILLED_IN

_CONTEXTS = ("StepContext", "EntityContext")


class Declaration(NamedTuple):
    kind: str
    name: str

    def decorator(self) -> str:
        return f'@{DECLARED}("{self.kind}", "{self.name}")'


class Signature(NamedTuple):
    """A function of which a program gets no more than the parameters and the type of the result."""

    node: Function
    filled_in: tuple[ast.arg, ...]  # Callers do not pass these.

    def annotations(self) -> list[ast.expr]:
        parameters = (each for each in parameters_of(self.node.args) if each not in self.filled_in)
        return [each.annotation for each in parameters if each.annotation]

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

        parts = [written(each) for each in positional if each not in self.filled_in]
        if named := [written(each) for each in arguments.kwonlyargs if each not in self.filled_in]:
            parts += ["*", *named]
        if arguments.kwarg:
            parts.append(f"**{written(arguments.kwarg)}")
        result = f" -> {ast.unparse(self.node.returns)}" if self.node.returns else ""
        return f"def {self.node.name}({', '.join(parts)}){result}: ..."


class Field(NamedTuple):
    """A field of a machine, which is also one of its parameters."""

    name: str
    annotation: ast.expr | None  # An inherited field has none in this class.
    is_optional: bool

    def text(self, carried: Container[object]) -> str:
        annotation = self.annotation if self.annotation in carried else None
        default = " = ..." if self.is_optional else ""
        return f"{self.name}: {ast.unparse(annotation) if annotation else 'object'}{default}"


def fields_of(node: ast.ClassDef, machine: type) -> list[Field]:
    lines = (each for each in node.body if isinstance(each, ast.AnnAssign))
    written = {ast.unparse(each.target): each.annotation for each in lines}
    hints = {k: v for kind in reversed(machine.__mro__) for k, v in get_annotations(kind).items()}
    optional = set(dir(machine))
    for name, each in getattr(machine, "__dataclass_fields__", {}).items():
        if each.default_factory is not dataclasses.MISSING:
            optional.add(name)
    names = (name for name, hint in hints.items() if "ClassVar" not in str(hint))
    return [Field(name, written.get(name), name in optional) for name in names]


def signature_of(node: Function, scope: Scope, kind: str) -> Signature:
    parameters = parameters_of(node.args)
    if kind == "workflow":
        return Signature(node, tuple(parameters[:1]))
    contexts = [each for each in parameters if _is_context(each.annotation, scope)]
    database = getattr_static(scope.values.get(node.name), FILLED_IN, None)
    return Signature(node, (*contexts[:1], *(each for each in parameters if each.arg == database)))


def _is_context(annotation: ast.expr | None, scope: Scope) -> bool:
    for use in uses_in_annotation(annotation, "hint") if annotation else ():
        value = scope.values_along(use.path)[-1]
        if issubclass(type(value), type):
            return value.__name__ in _CONTEXTS and value.__module__.startswith("ripresa.")
        return use.path[-1] in _CONTEXTS
    return False
