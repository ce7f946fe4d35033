"""The project's own modules: their statements, the names that those bind, and the live values."""

import ast
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source, find_spec, resolve_name
from inspect import getattr_static
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ripresa.compiler.interpreter import undisturbed
from ripresa.compiler.plan import python_position
from ripresa.compiler.python.extract.uses import (
    Definition,
    Function,
    Import,
    Imported,
    Use,
    bound_by,
    is_for_type_checkers,
    parameters_of,
    uses_in,
)
from ripresa.compiler.text import SourceFile
from ripresa.protocol.artifact import Diagnostic

MISSING: Any = object()
Branching = ast.If | ast.Try | ast.TryStar


class NoSource(Exception):
    """A module of the project cannot be imported, read or parsed."""


@dataclass(eq=False)
class Statement:
    """A statement of a scope. The statements inside an `if` or a `try` count on their own."""

    node: ast.stmt
    scope: "Scope"
    parent: "Statement | None"  # the `if` or `try` around it

    @property
    def code(self) -> list[ast.AST]:
        """Its nodes, without the statements that count on their own."""
        node = self.node
        if isinstance(node, ast.Try | ast.TryStar):
            return [each.type for each in node.handlers if each.type]
        return [node.test if isinstance(node, ast.If) else node]

    @cached_property
    def uses(self) -> list[Use]:
        node = self.node
        uses = [] if isinstance(node, Import) else self.scope.module.uses_in(*self.code)
        if isinstance(node, ast.For):  # Other loops may have a variable of the same name.
            own, start = bound_by([node.target]), python_position(node.body[0])
            return [
                use
                for use in uses
                if use.function or use.path[0] not in own or python_position(use.node) < start
            ]
        return uses


class Binding(NamedTuple):
    statement: Statement
    imported: Imported | None = None
    pair: int | None = None  # in `a, b = 1, 2`, which target and value it is


@dataclass(eq=False)
class Scope:
    """The top level of a module, or the body of the functions around a workflow."""

    module: "Module"
    values: Mapping[str, Any]  # as the host has them now
    outer: "Scope | None" = None
    statements: dict[ast.stmt, Statement] = field(default_factory=dict)
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    stars: list[Binding] = field(default_factory=list)

    def add(self, body: list[ast.stmt], parent: Statement | None = None) -> None:
        for node in body:
            statement = self.statements[node] = Statement(node, self, parent)
            if isinstance(node, Branching):
                # A program skips both of these branches.
                is_skipped = isinstance(node, ast.If) and (
                    is_for_type_checkers(node) or ast.unparse(node.test) == "__name__ == '__main__'"
                )
                for block in blocks_of(node)[is_skipped:]:
                    self.add(block, statement)
            self._bind(statement)

    def _bind(self, statement: Statement) -> None:
        node = statement.node
        if isinstance(node, Import):
            for imported in (Imported(node, alias) for alias in node.names):
                is_star = imported.name == "*"
                found = self.stars if is_star else self.bindings.setdefault(imported.name, [])
                found.append(Binding(statement, imported))
        elif pairs := pairs_of(node):
            for number, (target, _) in enumerate(pairs):
                for name in bound_by([target]):
                    self.bindings.setdefault(name, []).append(Binding(statement, pair=number))
        elif not isinstance(node, ast.Try | ast.TryStar):
            for name in bound_by([node.test if isinstance(node, ast.If) else node]):
                self.bindings.setdefault(name, []).append(Binding(statement))

    def owner(self, name: str) -> "Scope":
        return self if self.outer is None or name in self.bindings else self.outer

    def bindings_of(self, name: str) -> list[Binding]:
        """What binds a name here. A `*` that gives the name is narrowed down to it."""
        found = list(self.bindings.get(name, ()))
        for statement, star, _ in self.stars:
            assert star is not None
            names = getattr(sys.modules.get(self.module.target_of(star)[0]), "__dict__", {})
            if name in names.get("__all__", () if name.startswith("_") else names):
                found.append(Binding(statement, Imported(star.node, ast.alias(name))))
        return found

    def values_along(self, path: tuple[str, ...]) -> list[Any]:
        """The live value of each start of a dotted path. Looking runs none of the host's code."""
        return _values_along(self.owner(path[0]).values.get(path[0], MISSING), path[1:])


class Module:
    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name = name
        is_package = "__path__" in values
        self.package = name if is_package else name.rpartition(".")[0]
        self.origin = values.get("__file__")  # A namespace package has none.
        path = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        try:
            text = decode_source(Path(self.origin).read_bytes()) if self.origin else ""
            with undisturbed():
                self.tree = ast.parse(text, "<program>")
        except (OSError, SyntaxError, ValueError) as error:
            raise NoSource(f"the source of {name} cannot be read: {error}") from None
        self.file = SourceFile(path, text)
        self.lines = text.split("\n")
        self.top = Scope(self, values)
        self.top.add(self.tree.body)
        futures = self.top.bindings.get("annotations", ())
        self.future = next(
            (each for each, *_ in futures if getattr(each.node, "module", "") == "__future__"), None
        )

    def uses_in(self, *nodes: ast.AST) -> list[Use]:
        return uses_in(nodes, lazy_annotations=self.future is not None)

    def target_of(self, imported: Imported) -> tuple[str, tuple[str, ...]]:
        """The module that an imported name comes from, and the path to it in that module."""
        node, alias = imported
        if isinstance(node, ast.Import):
            return alias.name if alias.asname else imported.name, ()
        name = "." * node.level + (node.module or "")
        try:
            return resolve_name(name, self.package), (alias.name,)
        except ImportError:  # It climbs out of the package, so it finds no module.
            return name, (alias.name,)

    def values_along(self, imported: Imported, attributes: tuple[str, ...] = ()) -> list[Any]:
        """As in `Scope`, for a path that starts with what an import gives."""
        name, path = self.target_of(imported)
        return _values_along(sys.modules.get(name, MISSING), path + attributes)[len(path) :]

    def is_edited(self, code: CodeType) -> bool:
        """Whether code that the host has loaded from this file is no longer in it."""
        # Other loaders, such as pytest's, change the code as they load it.
        is_plain = type(self.top.values.get("__loader__")) is SourceFileLoader
        return is_plain and code.co_filename == self.origin and code not in self._codes

    @cached_property
    def _codes(self) -> set[CodeType]:
        with undisturbed():
            codes = [compile(self.file.text, "<program>", "exec", dont_inherit=True)]
        for code in codes:
            codes += (each for each in code.co_consts if isinstance(each, CodeType))
        return set(codes)

    def nodes_around(self, code: CodeType) -> list[ast.stmt]:
        """The statement that defines a function, after those around it. Empty if there is none."""
        found: list[ast.stmt] = []
        line, body = code.co_firstlineno, self.tree.body
        while node := next((n for n in body if first_line(n) <= line <= (n.end_lineno or 0)), None):
            found.append(node)
            if isinstance(node, Function) and (node.name, first_line(node)) == (code.co_name, line):
                return found
            body = [each for block in blocks_of(node) for each in block]
        return []

    def factory(self, frames: list[ast.stmt], values: Mapping[str, Any]) -> Scope:
        """One scope for the bodies of these statements, which lie one inside the other."""
        scope = Scope(self, values, self.top)
        for frame in frames:
            if isinstance(frame, Function):
                # These have no statement that binds them, but they do hide the module's names.
                names = [*(each.arg for each in parameters_of(frame.args)), *bound_by(frame.body)]
                scope.bindings |= {name: [] for name in names if name not in scope.bindings}
            for block in blocks_of(frame):
                scope.add([node for node in block if node not in frames])
        return scope

    def diagnostic(
        self, node: ast.expr | ast.stmt, code: str, message: str, fix: str
    ) -> Diagnostic:
        return self.file.diagnostic(python_position(node), code, message, fix)


class Project:
    """Tells the project's modules from libraries, and parses each of them once."""

    def __init__(self, home: str, packages: Collection[str]) -> None:
        """`home` is the top-level package of the workflows, and `packages` are allowed ones."""
        self._home = home
        self._is_own = {"ripresa": False} | dict.fromkeys(packages, False) | {home: True}
        self._modules: dict[str, Module] = {}

    def is_own(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top not in self._is_own:
            places = [Path(each) for each in _places_of(top)]
            if any(map(_is_installed, places)):
                self._is_own[top] = top in self._installed_with_home
            else:
                library = sysconfig.get_path("stdlib")
                self._is_own[top] = any(not place.is_relative_to(library) for place in places)
        return self._is_own[top]

    @cached_property
    def _installed_with_home(self) -> set[str]:
        """If the app is itself installed, the top-level packages of its distribution."""
        if not any(_is_installed(Path(each)) for each in _places_of(self._home)):
            return set()
        from importlib.metadata import packages_distributions  # It is slow to import.

        owners = packages_distributions()
        own = set(owners.get(self._home, ()))
        return {package for package, names in owners.items() if own.intersection(names)}

    def module(self, name: str, values: Mapping[str, Any] | None = None) -> Module:
        """Raises `NoSource`. A module that only a function imports is imported here."""
        if name not in self._modules:
            if values is None:
                try:
                    values = vars(sys.modules.get(name) or import_module(name))
                except Exception as error:
                    raise NoSource(f"{name} cannot be imported: {error!r}") from None
            self._modules[name] = Module(name, values)
        return self._modules[name]

    def submodule(self, package: Module, name: str) -> Module | None:
        """The module that an attribute of a package stands for, if it stands for one."""
        values, child = package.top.values, f"{package.name}.{name}"
        if "__path__" not in values:
            return None
        if name in values:
            is_module = values[name] is sys.modules.get(child, MISSING)
        else:
            is_module = child in sys.modules or find_spec(child) is not None
        return self.module(child) if is_module else None


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    last = [getattr(node, name, []) for name in ("orelse", "finalbody")]
    return [getattr(node, "body", []), *(each.body for each in clauses), *last]


def pairs_of(node: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """The targets and values of a statement such as `a, b = 1, 2`."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            is_plain = not any(isinstance(each, ast.Starred) for each in (*targets, *values))
            if is_plain and len(targets) == len(values):
                return list(zip(targets, values, strict=True))
    return []


def first_line(node: ast.stmt) -> int:
    decorators = node.decorator_list if isinstance(node, Definition) else []
    return decorators[0].lineno if decorators else node.lineno


def _values_along(start: Any, attributes: tuple[str, ...]) -> list[Any]:
    values = [start]
    for name in attributes:
        owner = values[-1]
        if type(owner) is ModuleType:
            values.append(vars(owner).get(name, MISSING))
        else:
            values.append(MISSING if owner is MISSING else getattr_static(owner, name, MISSING))
    return values


def _places_of(top: str) -> Iterator[str]:
    """The folders of a top-level package, or the file of a top-level module."""
    if module := sys.modules.get(top):
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    elif spec := top and find_spec(top):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return
    yield from folders or ([file] if file and file.endswith(".py") else [])


def _is_installed(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
