"""Reports what a Python program may not use, and says what to use instead.

A name that a file binds in two ways is left alone, since it may be the author's own. The guest
refuses at run time whatever gets past these rules.
"""

import ast
from collections.abc import Iterator
from functools import cached_property

from ripresa.compiler.plan import FilePlan, Plan, python_position
from ripresa.compiler.python.declarations import converts
from ripresa.protocol.artifact import Diagnostic, PackageImport
from ripresa.protocol.python import (
    AMBIENT,
    DRAWS,
    FOR_DEFAULTS,
    GUARD,
    MODULES,
    PYDANTIC,
    REFUSED_BUILTINS,
    SEED_IT,
    instead_of_module,
    instead_of_name,
    not_replayable,
    package_of,
    unavailable,
)

_RESERVED = (GUARD, "__builtins__")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler)
_CAPTURES = (ast.MatchAs, ast.MatchStar)
_IMPORTS = {
    **{module: f"import {module}" for module in MODULES if not module.startswith("_")},
    **{
        error: f"from ripresa.program import {error}"
        for error in ("StepError", "Rejected", "OutcomeUnknown", "Cancelled")
    },
}


def check(plan: Plan[ast.Module]) -> list[Diagnostic]:
    files = [_FileRules(file) for file in plan.files.values()]
    seeded = any(file.seeds for file in files)
    for file in files:
        for found in file.package_imports():
            plan.imports.setdefault(found.package, found)
    if PYDANTIC in plan.imports or converts(plan):
        _allow_default_factories(files)
    problems = (found for file in files for found in file.check(seeded))
    # Extraction has checked a workflow's names, and left out imports that only annotations need.
    return [found for found in problems if not (plan.function and found.code == "unknown-name")]


def _allow_default_factories(files: list["_FileRules"]) -> None:
    """Mark the code of each `default_factory`, and of the top-level functions that it leads to."""
    functions: dict[str | None, list[ast.AST]] = {}
    found: list[ast.AST] = []
    for file in files:
        for node in file.file.tree.body:
            if isinstance(node, ast.FunctionDef):
                functions.setdefault(node.name, []).append(node)
        for each in file.nodes:
            if isinstance(each, ast.keyword) and each.arg == "default_factory":
                found.append(each.value)
            elif isinstance(each, ast.alias) and each.asname:
                functions.setdefault(each.asname, []).append(ast.Name(each.name))
    marked: set[ast.AST] = set()
    for code in found:  # The list grows on the way.
        for inner in ast.walk(code):
            marked.add(inner)
            found += functions.pop(_last_name(inner), ())
    for file in files:
        file.in_factories = marked


def _walk(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields every node that can run."""
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING":
            stack += node.orelse
        else:
            stack += ast.iter_child_nodes(node)


def _last_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


class _FileRules:
    def __init__(self, file: FilePlan[ast.Module]) -> None:
        self.file = file
        self.nodes = list(_walk(file.tree))
        self.meanings: dict[str, str | None] = {}  # a library name, or None for the author's own
        self.calls: dict[ast.expr, ast.Call] = {}  # by the expression that they call
        self.seeds = False
        self.in_factories: set[ast.AST] = set()
        for node in self.nodes:
            self._learn(node)

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                self._bind(node.id, None)
        elif isinstance(node, ast.Call):
            self.calls[node.func] = node
            if _last_name(node.func) == "seed" and (node.args or node.keywords):
                self.seeds = True
        elif isinstance(node, ast.arg):
            self._bind(node.arg, None)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                meaning = alias.name if alias.asname else package
                is_own = alias.name in self.file.imports
                self._bind(alias.asname or package, None if is_own else meaning)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                is_own = bool(node.level) or node.module in self.file.imports
                meaning = f"{node.module}.{alias.name}"
                self._bind(alias.asname or alias.name, None if is_own else meaning)
        elif isinstance(node, _DEFINITIONS + _CAPTURES) and node.name:
            self._bind(node.name, None)

    def _bind(self, name: str, meaning: str | None) -> None:
        if self.meanings.setdefault(name, meaning) != meaning:
            self.meanings[name] = None

    def package_imports(self) -> Iterator[PackageImport]:
        named: list[tuple[ast.stmt | ast.alias, str]] = []
        for node in self.nodes:
            if isinstance(node, ast.Import):
                named += [(alias, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                named.append((node, node.module))
        own = {module.partition(".")[0] for module in self.file.imports}
        for place, module in sorted(named, key=lambda each: python_position(each[0])):
            if (package := package_of(module)) and module.partition(".")[0] not in own:
                at = self.file.diagnostic(python_position(place), "", "", "")
                yield PackageImport(package, at.file, (at.line, at.column, at.length))

    def check(self, seeded: bool) -> list[Diagnostic]:
        found: list[Diagnostic] = []
        for node in self.nodes:
            if isinstance(node, ast.Name | ast.Attribute):
                found += self._use(node, seeded)
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    found += self._module(alias, alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                found += self._module(node, node.module)
                for alias in node.names:
                    found += self._member(alias, node.module, alias.name)
            elif isinstance(node, ast.FunctionDef) and node.name == "__del__":
                message = "__del__ runs at moments that differ when a durable run is replayed"
                found.append(self._unsafe(node, message, "use a `with` block or try/finally"))
        return sorted(found, key=lambda diagnostic: (diagnostic.line, diagnostic.column))

    def _module(self, node: ast.stmt | ast.alias, module: str) -> Iterator[Diagnostic]:
        if module not in MODULES and module not in self.file.imports and not package_of(module):
            yield self._refused(node, "refused-import", module, instead_of_module(module))

    def _member(self, node: ast.expr | ast.alias, module: str, name: str) -> Iterator[Diagnostic]:
        if name != "*" and (fix := instead_of_name(module, name)):
            yield self._refused(node, "refused-name", f"{module}.{name}", fix)

    def _use(self, node: ast.Name | ast.Attribute, seeded: bool) -> Iterator[Diagnostic]:
        if isinstance(node, ast.Name):
            if node.id in _RESERVED:
                yield self._refused(node, "refused-name", node.id, "use a name of your own")
            elif node.id in REFUSED_BUILTINS and node.id not in self.meanings:
                yield self._refused(node, "refused-name", node.id, REFUSED_BUILTINS[node.id])
            elif node.id in _IMPORTS and self._is_unbound(node.id):
                message, fix = f"{node.id} is not imported", f"add `{_IMPORTS[node.id]}`"
                yield self.file.diagnostic(python_position(node), "unknown-name", message, fix)
        name = self._meaning(node)
        if name is None:
            return
        module, _, member = name.rpartition(".")
        if isinstance(node, ast.Attribute):
            yield from self._member(node, module, member)
        ambient = None if name in FOR_DEFAULTS and node in self.in_factories else AMBIENT.get(name)
        if ambient and (ambient.pure_with is None or self._given_fewer(node, ambient.pure_with)):
            yield self._unsafe(node, not_replayable(name), ambient.fix)
        draws = member in DRAWS or (member == "Random" and self._given_fewer(node, 1))
        if module == "random" and draws and not seeded:
            yield self._unsafe(node, not_replayable(name), SEED_IT)

    def _is_unbound(self, name: str) -> bool:
        return name not in self.meanings and not {name, "*"} & self._bound_unseen

    @cached_property
    def _bound_unseen(self) -> set[str]:
        """The names that `meanings` lacks: imports for type checkers, and `**rest` patterns."""
        names = set()
        for node in ast.walk(self.file.tree):
            if isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.MatchMapping) and node.rest:
                names.add(node.rest)
        return names

    def _meaning(self, node: ast.expr, dots: int = 2) -> str | None:
        """The dotted library name of an expression. No rule looks past two attributes."""
        if isinstance(node, ast.Name):
            return self.meanings.get(node.id)
        if isinstance(node, ast.Attribute) and dots:
            obj = self._meaning(node.value, dots - 1)
            return obj and f"{obj}.{node.attr}"
        return None

    def _given_fewer(self, function: ast.expr, count: int) -> bool:
        call = self.calls.get(function)
        if call is None or any(isinstance(arg, ast.Starred) for arg in call.args):
            return False
        return len(call.args) + len(call.keywords) < count

    def _refused(
        self, node: ast.expr | ast.stmt | ast.alias, code: str, name: str, fix: str
    ) -> Diagnostic:
        return self.file.diagnostic(python_position(node), code, unavailable(name), fix)

    def _unsafe(self, node: ast.expr | ast.stmt, message: str, fix: str) -> Diagnostic:
        position = python_position(node)
        return self.file.diagnostic(position, "not-replayable", message, fix, profile="durable")
