"""Reports what a Python program may not use, and says what to use instead.

Code that cannot run is left alone. So is a name that a file binds in two ways, since it may be the
author's own. The guest refuses at run time whatever gets past these rules.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

from ripresa.compiler.plan import FilePlan, Plan, python_position
from ripresa.compiler.python.conditions import absolute_modules, last_name, provides
from ripresa.compiler.python.declarations import converts
from ripresa.compiler.python.reachable import Reachable, bound_name
from ripresa.protocol.artifact import Diagnostic, PackageImport
from ripresa.protocol.python import (
    AMBIENT,
    DRAWS,
    FOR_DEFAULTS,
    GUARD,
    INSTEAD_OF_FILE,
    MODULES,
    PYDANTIC,
    REFUSED_BUILTINS,
    SEED_IT,
    TAKE_STREAMS,
    instead_of_module,
    instead_of_name,
    not_replayable,
    package_of,
    unavailable,
)

_Place = ast.stmt | ast.alias
_GLOBAL_DRAWS = {f"random.{name}" for name in DRAWS}
_RESERVED = (GUARD, "__builtins__")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler)
_CAPTURES = (ast.MatchAs, ast.MatchStar)
_IMPORTS = {
    **{
        module: f"import {module}"
        for module in MODULES
        if module.isidentifier() and module[0] != "_"
    },
    **{
        error: f"from ripresa.program import {error}"
        for error in ("StepError", "Rejected", "OutcomeUnknown", "Cancelled")
    },
}


def check(plan: Plan[ast.Module]) -> list[Diagnostic]:
    reachable = Reachable(plan)
    files = [
        _FileRules(file, reachable) for path, file in plan.files.items() if path in reachable.nodes
    ]
    seeded = any(file.seeds() for file in files)
    for file in files:
        for found in file.package_imports(file.imports):
            plan.imports.setdefault(found.package, found)
    for file in files:
        for found in file.package_imports(reachable.conditions[file.file.path].failed_imports):
            if found.package not in plan.imports:
                plan.optional_imports.setdefault(found.package, found)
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
            found += functions.pop(last_name(inner), ())
    for file in files:
        file.in_factories = marked


class _FileRules:
    def __init__(self, file: FilePlan[ast.Module], reachable: Reachable) -> None:
        self.file = file
        self.reachable = reachable
        self.nodes = reachable.nodes[file.path]
        self.meanings: dict[str, str | None] = {}  # a library name, or None for the author's own
        self.calls: dict[ast.expr, ast.Call] = {}  # by the expression that they call
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.assigned_attributes: set[str] = set()
        self.in_factories: set[ast.AST] = set()
        for node in self.nodes:
            self._learn(node)
        self._find_needless_imports()

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                self._bind(node.id, None)
        elif isinstance(node, ast.Call):
            self.calls[node.func] = node
        elif isinstance(node, ast.Attribute):
            if not isinstance(node.ctx, ast.Load):
                self.assigned_attributes.add(node.attr)
        elif isinstance(node, ast.arg):
            self._bind(node.arg, None)
        elif isinstance(node, ast.Import):
            self.imports.append(node)
            for alias in node.names:
                package = alias.name.partition(".")[0]
                meaning = alias.name if alias.asname else package
                is_own = alias.name in self.file.imports
                self._bind(alias.asname or package, None if is_own else meaning)
        elif isinstance(node, ast.ImportFrom):
            self.imports.append(node)
            for alias in node.names:
                is_own = bool(node.level) or node.module in self.file.imports
                meaning = f"{node.module}.{alias.name}"
                self._bind(alias.asname or alias.name, None if is_own else meaning)
        elif isinstance(node, _DEFINITIONS + _CAPTURES) and node.name:
            self._bind(node.name, None)

    def _bind(self, name: str, meaning: str | None) -> None:
        if self.meanings.setdefault(name, meaning) != meaning:
            self.meanings[name] = None

    def _find_needless_imports(self) -> None:
        """An import that a guest may lack is skipped, if it is there for dead code alone."""
        for node in self.imports:
            for alias in node.names:
                name = bound_name(alias)
                if (
                    not self.reachable.is_used(self.file.path, name)
                    and self._may_be_refused(node, alias)
                    and name in self._all_names
                ):
                    self.file.needless_imports.add(python_position(alias))

    def _may_be_refused(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
        is_whole = isinstance(node, ast.Import)
        for module in [alias.name] if is_whole else absolute_modules(node):
            if module in MODULES:
                return not is_whole and instead_of_name(module, alias.name) is not None
            return module not in self.file.imports and package_of(module) != PYDANTIC
        return False

    @cached_property
    def _all_names(self) -> set[str]:
        return {node.id for node in ast.walk(self.file.tree) if isinstance(node, ast.Name)}

    def _needed(self, node: ast.Import | ast.ImportFrom) -> list[ast.alias]:
        needless = self.file.needless_imports
        return [alias for alias in node.names if python_position(alias) not in needless]

    def _modules(self, node: ast.Import | ast.ImportFrom) -> list[tuple[_Place, str]]:
        """The modules that a statement needs by their absolute names, each with its place."""
        if isinstance(node, ast.Import):
            return [(alias, alias.name) for alias in self._needed(node)]
        return [(node, module) for module in absolute_modules(node) if self._needed(node)]

    def seeds(self) -> bool:
        """Whether some call may give a generator a seed, other than one drawn from `random`."""
        for function, call in self.calls.items():
            given = [*call.args, *(each.value for each in call.keywords)]
            if given and last_name(function) in ("seed", "setstate"):
                inner = (each for each in ast.walk(given[0]) if isinstance(each, ast.expr))
                is_drawn = any(self._meaning(each) in _GLOBAL_DRAWS for each in inner)
                if not is_drawn and getattr(given[0], "value", True) is not None:
                    return True
        return False

    def package_imports(
        self, imports: Iterable[ast.Import | ast.ImportFrom]
    ) -> Iterator[PackageImport]:
        named = [each for node in imports for each in self._modules(node)]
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
            elif isinstance(node, ast.Import | ast.ImportFrom):
                found += self._import(node)
            elif isinstance(node, ast.FunctionDef) and self._is_finalizer(node):
                message = "__del__ runs at moments that differ when a durable run is replayed"
                found.append(self._unsafe(node, message, "use a `with` block or try/finally"))
        return sorted(found, key=lambda diagnostic: (diagnostic.line, diagnostic.column))

    def _is_finalizer(self, node: ast.FunctionDef) -> bool:
        return node.name == "__del__" and not self.reachable.is_dead(node)

    def _import(self, node: ast.Import | ast.ImportFrom) -> Iterator[Diagnostic]:
        yield from self.file.missing_imports.get(python_position(node), ())
        for place, module in self._modules(node):
            if module in self.file.imports or package_of(module):
                continue
            if module not in MODULES:
                yield self._refused(place, "refused-import", module, instead_of_module(module))
            elif isinstance(node, ast.ImportFrom) and module != "__future__":
                for alias in self._needed(node):
                    yield from self._member(alias, module, alias.name)

    def _member(self, node: ast.expr | ast.alias, module: str, name: str) -> Iterator[Diagnostic]:
        if module not in MODULES or provides(module, name) or name == "*":
            return
        if fix := instead_of_name(module, name):
            yield self._refused(node, "refused-name", f"{module}.{name}", fix)
        elif not (module == "builtins" or name in self.assigned_attributes or node in self._hints):
            message = f"{module} has no {name} in Python 3.{sys.version_info.minor}"
            fix = "correct the name, or write it yourself"
            yield self.file.diagnostic(python_position(node), "unknown-name", message, fix)

    def _use(self, node: ast.Name | ast.Attribute, seeded: bool) -> Iterator[Diagnostic]:
        if isinstance(node, ast.Name):
            if node.id in _RESERVED:
                yield self._refused(node, "refused-name", node.id, "use a name of your own")
            elif node.id in REFUSED_BUILTINS and node.id not in self.meanings:
                yield self._refused(node, "refused-name", node.id, REFUSED_BUILTINS[node.id])
            elif node.id in _IMPORTS and self._is_unbound(node):
                message, fix = f"{node.id} is not imported", f"add `{_IMPORTS[node.id]}`"
                yield self.file.diagnostic(python_position(node), "unknown-name", message, fix)
        name = self._meaning(node)
        if name is None:
            return
        module, _, member = name.rpartition(".")
        if isinstance(node, ast.Attribute):
            yield from self._member(node, module, member)
        if name in TAKE_STREAMS and self._is_given_a_name(node):
            yield self._refused(node, "refused-name", f"{name} of a file", INSTEAD_OF_FILE)
        ambient = None if name in FOR_DEFAULTS and node in self.in_factories else AMBIENT.get(name)
        if ambient and (ambient.pure_with is None or self._given_fewer(node, ambient.pure_with)):
            yield self._unsafe(node, not_replayable(name), ambient.fix)
        draws = member in DRAWS or (member == "Random" and self._given_fewer(node, 1))
        if module == "random" and draws and not seeded:
            yield self._unsafe(node, not_replayable(name), SEED_IT)

    def _is_unbound(self, node: ast.Name) -> bool:
        if node.id in self.meanings or "*" in self.meanings:
            return False
        # An annotation may use what is imported for type checkers, and `**rest` binds a name too.
        return node.id not in self._bound_unseen[node in self._hints]

    @cached_property
    def _bound_unseen(self) -> tuple[set[str], set[str]]:
        """The names that `meanings` lacks: those for any code, and those for annotations."""
        nodes = list(ast.walk(self.file.tree))
        rests = {each.rest for each in nodes if isinstance(each, ast.MatchMapping) and each.rest}
        return rests, rests | {bound_name(each) for each in nodes if isinstance(each, ast.alias)}

    @cached_property
    def _hints(self) -> set[ast.AST]:
        """The nodes of annotations and type aliases, which may never be evaluated."""
        roots = [
            each if type(each).__name__ == "TypeAlias" else getattr(each, field, None)
            for each in ast.walk(self.file.tree)
            for field in ("annotation", "returns", "bound")
        ]
        return {node for root in roots if root for node in ast.walk(root)}

    def _is_given_a_name(self, function: ast.expr) -> bool:
        call = self.calls.get(function)
        # With a `fileobj`, which is the third argument or later, the name is only a label.
        if call is None or call.args[2:] or {"fileobj", None} & {k.arg for k in call.keywords}:
            return False
        match call.args:
            case [ast.JoinedStr() | ast.Constant(str()), *_]:
                return True
        return False

    def _meaning(self, node: ast.expr, dots: int = 3) -> str | None:
        """The dotted library name of an expression. No rule looks past three attributes."""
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
