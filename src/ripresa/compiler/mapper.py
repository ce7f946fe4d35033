"""What the front ends share as they map a syntax tree to the IR: scopes, depth and imports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Literal

from ripresa.compiler import ir
from ripresa.compiler.plan import FilePlan, Tree
from ripresa.compiler.text import Position, SourceFile
from ripresa.protocol.artifact import Diagnostic, Source

# The passes over the IR recurse. With a fixed limit, whether a program compiles does not depend on
# how much stack the caller has left.
MAX_DEPTH = 150

ScopeKind = Literal["function", "class", "block"]


class Unreadable(Exception):
    """A file cannot be mapped to the IR. The diagnostics say why."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        self.diagnostics = diagnostics


class Scope:
    """A lexical scope, with the variables that it declares."""

    def __init__(self, kind: ScopeKind, parent: "Scope | None") -> None:
        self.kind = kind
        self.parent = parent
        self.function: Scope = parent.function if parent and kind == "block" else self
        self.variables: dict[str, ir.Variable] = {}
        # For `global` and `nonlocal` names, the scope in which the lookup starts.
        self.elsewhere: dict[str, Scope] = {}
        self.yields = False

    def declare(self, name: str) -> ir.Variable:
        return self.variables.setdefault(name, ir.Variable(name))

    def find(self, name: str) -> ir.Variable | None:
        scope: Scope | None = self
        while scope:
            # The names of a class body are not visible from the functions in it.
            if scope is self or scope.kind != "class":
                if name in scope.elsewhere:
                    return scope.elsewhere[name].find(name)
                if name in scope.variables:
                    return scope.variables[name]
            scope = scope.parent
        return None


class Mapper(Generic[Tree]):
    """The base of each language's mapper, which turns one file's syntax tree into the IR."""

    def __init__(self, file: FilePlan[Tree], bundle: Callable[[str], bool], source: Source) -> None:
        """`bundle(path)` adds that file to the program, and says whether there is one."""
        self.entry_function = source.function
        self.texts = source.files  # those that are bundled so far
        self.file = file
        self.bundle = bundle
        self.diagnostics: list[Diagnostic] = []
        self.top = self.scope = Scope("function", None)
        self.stars: list[ir.Import] = []
        self.depth = 0
        self._names: list[tuple[ir.Name, Scope]] = []

    def module(self) -> ir.Module:
        raise NotImplementedError

    @contextmanager
    def inside(self, kind: ScopeKind) -> Iterator[Scope]:
        outer = self.scope
        self.scope = Scope(kind, outer)
        yield self.scope
        self.scope = outer

    def name(self, at: Position, name: str) -> ir.Name:
        node = ir.Name(at, name)
        self._names.append((node, self.scope))
        return node

    def resolve_names(self) -> None:
        """Ties each name to its variable.

        Call it last, since a name can be used above its declaration.
        """
        homes: dict[ir.Variable, Scope] = {}
        for node, scope in self._names:
            variable = node.variable = scope.find(node.name)
            if variable:
                variable.mentions += 1
                if homes.setdefault(variable, scope.function) is not scope.function:
                    variable.captured = True

    def too_deep(self, at: Position) -> Unreadable:
        return Unreadable(too_deep(self.file, at))

    def import_not_found(self, at: Position, name: str, path: str) -> None:
        self.diagnostics.append(import_not_found(self.file, at, name, path))


def import_not_found(file: SourceFile, at: Position, name: str, path: str) -> Diagnostic:
    if path.startswith("../"):
        code, message = "import-outside", f"{name!r} is outside the program's folder"
        fix = "move the file into the entry file's folder, or one below it"
    else:
        code, message = "import-not-found", f"cannot import {name!r}: there is no {path!r}"
        fix = "put the file in the program's folder; links that leave it are not followed"
    return file.diagnostic(at, code, message, fix)


def too_deep(file: SourceFile, at: Position) -> Diagnostic:
    return file.diagnostic(
        at,
        "too-deep",
        "the code is nested or chained too deeply",
        "split it into several statements or functions",
    )


def named(value: ir.Node, target: ir.Node) -> ir.Node:
    """An anonymous function or class takes the name that it is assigned to."""
    if isinstance(value, ir.Function | ir.Class) and isinstance(target, ir.Name):
        value.name = value.name or target.name
    return value


def attribute(at: Position, obj: ir.Node, name: str) -> ir.Member:
    return ir.Member(at, obj, ir.Const(at, name))
