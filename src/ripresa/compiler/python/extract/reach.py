"""Follows a workflow's names through the project, and reports what cannot enter the sandbox."""

import ast
import builtins
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from inspect import getattr_static, unwrap
from logging import Logger
from types import FunctionType, GenericAlias
from typing import Any, ForwardRef, NamedTuple, TypeVar, get_args

from ripresa.compiler.python.extract.entry import Entry
from ripresa.compiler.python.extract.members import ANY_NAME, Member, names_in, separable_members
from ripresa.compiler.python.extract.modules import (
    MISSING,
    Binding,
    Module,
    NoSource,
    Project,
    Scope,
    Statement,
    pairs_of,
)
from ripresa.compiler.python.extract.signatures import Declaration, fields_of, signature_of
from ripresa.compiler.python.extract.uses import (
    Definition,
    Function,
    Import,
    Imported,
    Use,
    dotted,
    parameters_of,
    parsed_annotation,
    uses_in_annotation,
)
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.python import (
    MODULES,
    REFUSED_BUILTINS,
    instead_of_module,
    instead_of_name,
    package_of,
    stored_module_name,
    unavailable,
)

# Gives the kind and the name under which the app has registered an object, if it has.
Declared = Callable[[object], tuple[str, str] | None]
Chain = tuple[str, ...]

# What is kept of a statement. It is `WHOLE`, the number of a pair, the text of an import or of an
# alias, or a `Declaration` with its `Signature`s or `Field`s and their annotations.
Part = object
WHOLE = object()

PASS_IT = "pass the value in the workflow's params, or return it from a capability"
_IN_A_CAPABILITY = "use it in a capability, and reach that with ctx.call"
_PACKAGES = "`[programs] packages` in ripresa.toml or to `App(packages=...)`"
_INSTEAD_OF_CALLING = {
    "capability": "ctx.call({}, ...)",
    "machine": "ctx.call({}, ...)",
    "entity": "ctx.call_entity({}, key, ...)",
    "workflow": "ctx.join(ctx.spawn({}, ...))",
}
# These list things of which a program has only those that it names.
_LISTINGS = ("globals", "__subclasses__")
_IMPLICIT = ("__class__", "__module__", "__qualname__")


class _Lead(NamedTuple):
    """A use that is still to be followed, and how the workflow comes to it."""

    use: Use
    scope: Scope
    chain: Chain


class Reach:
    def __init__(self, project: Project, declared: Declared, packages: Collection[str]) -> None:
        self._project = project
        self._declared = declared
        self._packages = packages
        # These tables only grow, so that `_attempt` can undo its additions by their lengths.
        self.kept: dict[tuple[Statement, Part], None] = {}
        self.modules: dict[Module, None] = {}
        self.definitions: dict[tuple[Scope, str], Chain] = {}
        self.problems: dict[object, Diagnostic] = {}
        self.libraries: dict[str, Chain] = {}
        self._followed: dict[object, None] = {}
        # A member is carried once some carried code has its name.
        self._members: dict[Member, tuple[Statement, Chain]] = {}
        self.named: dict[str, None] = {}
        self._leads: deque[_Lead] = deque()
        # Uses that are carried only if all of them can be, with the part that is then kept.
        self._optional: list[tuple[list[_Lead], tuple[Statement, Part] | None]] = []
        self._impossible: set[object] = set()

    def start(self, entry: Entry) -> None:
        self._entry = entry
        statement, node = entry.statement, entry.node
        scope, chain = statement.scope, (node.name,)
        self._add_module(scope.module)
        self.kept[statement, WHOLE] = None
        self.keep(statement.parent, chain)
        self.named |= dict.fromkeys(names_in([node], statement))
        dropped = {n for d in node.decorator_list if d not in entry.decorators for n in ast.walk(d)}
        uses = [use for use in statement.uses if use.node not in dropped]
        # Params and result are converted by their annotations, so those have to be there.
        for each in [*(each.annotation for each in parameters_of(node.args)[1:]), node.returns]:
            uses += uses_in_annotation(each, "value") if each else ()
        if "CAPABILITIES" in scope.module.top.bindings:
            uses.append(Use(("CAPABILITIES",), node))
        self.lead(uses, scope, chain)

    def follow(self) -> bool:
        """Follow every use that is still open. Says whether there was any."""
        if not (self._leads or self._optional or self._keep_named_members()):
            return False
        self._drain()
        while self._optional:
            self._attempt(*self._optional.pop())
        return True

    def refuse_shadowed_names(self) -> None:
        for (owner, name), way in self.definitions.items():
            if owner.outer and (owner.outer, name) in self.definitions and _differ(owner, name):
                reason = "both the module and the function around the workflow define it"
                use = Use((name,), owner.bindings[name][0].statement.node)
                self._refuse(_Lead(use, owner, way[:-1]), name, reason, "rename one of them")

    def declaration_of(self, value: object) -> Declaration | None:
        found = self._declared(value)
        while not found and (value := getattr_static(value, "__wrapped__", None)):
            found = self._declared(value)
        return Declaration(*found) if found else None

    def left_out(self) -> list[Member]:
        """The members of carried classes that stay on the host."""
        return [
            each for each, (owner, _) in self._members.items() if (owner, each) not in self.kept
        ]

    def left_out_with(self, statement: Statement, use: Use) -> Member | None:
        members = (each for each in self.left_out() if self._members[each][0] is statement)
        return next((each for each in members if each.holds(use)), None)

    def lead(self, uses: Iterable[Use], scope: Scope, chain: Chain) -> None:
        for use in uses:
            if use.need == "hint":
                self._optional.append(([_Lead(use._replace(need="field"), scope, chain)], None))
            else:
                self._leads.append(_Lead(use, scope, chain))

    def _drain(self) -> None:
        while self._leads or self._keep_named_members():
            lead = self._leads.popleft()
            use = lead.use
            try:
                if listing := next((each for each in _LISTINGS if each in use.path), None):
                    reason = f"{listing}() would lack all that the workflow does not name"
                    self._refuse(lead, listing, reason, "list the things in a dict or a tuple")
                elif use.imported:
                    self._follow_import(lead, lead.scope.module, use.imported, use.path[1:])
                else:
                    self._follow(lead, lead.scope.owner(use.path[0]), use.path)
            except NoSource as error:
                self._refuse(lead, ".".join(use.path), str(error), _IN_A_CAPABILITY)

    def _attempt(self, leads: list[_Lead], part: tuple[Statement, Part] | None) -> None:
        """Follow these leads, and forget all that they added if any comes to a problem."""
        key = tuple((lead.scope, lead.use.path) for lead in leads)
        if key in self._impossible:
            return
        tables: list[Any] = [self.kept, self.modules, self.definitions, self._followed]
        tables += [self.libraries, self._members, self.named, self.problems]
        sizes, optional = [len(table) for table in tables], len(self._optional)
        self._leads += leads
        self._drain()
        if len(self.problems) > sizes[-1]:
            self._impossible.add(key)
            del self._optional[optional:]
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
        elif part:
            self.kept[part] = None

    def _follow(self, lead: _Lead, scope: Scope, path: Chain) -> None:
        """Keep whatever binds the first name of a path in this scope."""
        name, bindings = path[0], scope.bindings_of(path[0])
        if not bindings:
            self._follow_unbound(lead, scope, name)
            return
        if (key := (scope, path, lead.use.effect)) in self._followed:
            return
        self._followed[key] = None
        value = scope.values.get(name, MISSING)
        # Of imports that stand in for each other, the host has already found the one that works.
        for statement, imported, _ in bindings if value is not MISSING else ():
            if imported and statement.parent and scope.module.values_along(imported)[0] is value:
                self._keep_import(lead, statement, imported, path[1:])
                return
        for binding in bindings:
            statement = binding.statement
            if _is_logger_from_a_helper(value, statement):
                # The helper sets up handlers, and a program's loggers write to the run's log.
                text = f"import logging as _logging; {name} = _logging.getLogger(__name__)"
                self.kept[statement, text] = None
                continue
            self.keep(statement.parent, (*lead.chain, name))
            if binding.imported:
                self._keep_import(lead, statement, binding.imported, path[1:])
            elif declaration := self.declaration_of(value):
                self._declare(lead, binding, path, declaration)
            else:
                self.keep(statement, (*lead.chain, name), binding.pair)
                self.lead(_forward_references(value, statement), scope, (*lead.chain, name))
            self.definitions.setdefault((scope, name), (*lead.chain, name))

    def _follow_unbound(self, lead: _Lead, scope: Scope, name: str) -> None:
        if scope.outer:
            reason = "its value depends on how the function around the workflow was called"
            self._refuse(lead, name, reason, f"make it a constant, or {PASS_IT}")
        elif name in REFUSED_BUILTINS and name != "breakpoint":
            self._refuse(lead, name, unavailable(name), REFUSED_BUILTINS[name])
        elif name in _IMPLICIT or name == "__name__":
            pass
        elif name == "__file__":
            self._refuse(lead, name, "a program cannot read the app's files", PASS_IT)
        elif name in scope.values:
            reason = f"no statement that a program would run in {scope.module.file.path} sets it"
            self._refuse(lead, name, reason, f"define it at the top level, or {PASS_IT}")
        elif lead.use.need == "value" and lead.use.effect != "store" and name not in vars(builtins):
            reason = f"{name} is not defined when {scope.module.file.path} runs"
            fix = "define or import it, outside `if TYPE_CHECKING:`"
            self._refuse(lead, name, reason, fix, "unknown-name")

    def keep(self, statement: Statement | None, chain: Chain, pair: int | None = None) -> None:
        part = WHOLE if pair is None else pair
        if statement is None or (statement, part) in self.kept:
            return
        self.kept[statement, part] = None
        node, scope = statement.node, statement.scope
        uses = statement.uses if pair is None else scope.module.uses_in(*pairs_of(node)[pair])
        members = list(separable_members(statement, self._project))
        self._members |= dict.fromkeys(members, (statement, chain))
        self.named |= dict.fromkeys(names_in(statement.code, statement, without=members))
        self.lead((use for use in uses if not any(m.holds(use) for m in members)), scope, chain)
        self.keep(statement.parent, chain)
        # Which clauses of a `try` run depends on each statement in it that can fail.
        for inner in node.body if isinstance(node, ast.Try | ast.TryStar) else ():
            if isinstance(inner, Import):
                self.lead(scope.module.uses_in(inner), scope, chain)
            if not isinstance(inner, Definition) and not _is_constant(inner):
                self.keep(scope.statements[inner], chain)

    def _keep_named_members(self) -> bool:
        """Carry the members that now have a use. Says whether there are leads to follow."""
        while named := [m for m in self.left_out() if {m.name, ANY_NAME} & self.named.keys()]:
            for member in named:
                statement, chain = self._members[member]
                self.kept[statement, member] = None
                self.named |= dict.fromkeys(names_in([member.node], statement))
                self.lead(filter(member.holds, statement.uses), statement.scope, chain)
        return bool(self._leads)

    def _keep_import(
        self, lead: _Lead, statement: Statement, imported: Imported, rest: Chain
    ) -> None:
        """Keep one name of an import, written so that it loads just the module that is used."""
        module, (node, alias) = statement.scope.module, imported
        target, path = module.target_of(imported)
        deepest = self._follow_import(lead, module, imported, rest)
        if isinstance(node, ast.Import) and not alias.asname:
            self.kept[statement, f"import {deepest}"] = None
            return
        text = f"import {ast.unparse(alias)}"
        if isinstance(node, ast.ImportFrom):
            text = f"from {'.' * node.level}{node.module or ''} {text}"
        self.kept[statement, text] = None
        if deepest.count(".") > target.count(".") + len(path):
            # On the host, some other import has made this module an attribute of its package.
            self.kept[statement, f"import {deepest} as _{deepest.replace('.', '_')}"] = None

    def _follow_import(self, lead: _Lead, home: Module, imported: Imported, rest: Chain) -> str:
        """Follow a path that starts at an import. Returns the last module on the way."""
        name, path = home.target_of(imported)
        if lead.use.effect == "import" and not path:
            name = imported.alias.name
        path += rest
        if not self._project.is_own(name):
            return self._follow_library(lead, name, path)
        module = self._project.module(name)
        while path and (child := self._project.submodule(module, path[0])):
            module, path = child, path[1:]
        self._add_module(module)
        if path:
            self._follow(lead, module.top, path)
        elif lead.use.effect != "import":
            reason = "a program has only those names of a module that it spells out"
            self._refuse(lead, module.name, reason, f"name each one, as in {imported.name}.NAME")
        return module.name

    def _follow_library(self, lead: _Lead, name: str, path: Chain) -> str:
        while path and f"{name}.{path[0]}" in sys.modules:
            name, path = f"{name}.{path[0]}", path[1:]
        member = ".".join([name, *path[:1]])
        self.libraries.setdefault(name, lead.chain)
        if package := package_of(name):
            if package not in self._packages:
                fix = f'{_IN_A_CAPABILITY}; if it only computes, add "{package}" to {_PACKAGES}'
                self._refuse(lead, member, unavailable(package), fix)
        elif name not in MODULES:
            fix = instead_of_module(name, _IN_A_CAPABILITY)
            self._refuse(lead, member, unavailable(name), fix)
        elif path and (instead := instead_of_name(name, path[0])):
            fix = _IN_A_CAPABILITY if name == "ripresa" else instead
            self._refuse(lead, member, unavailable("it"), fix)
        return name

    def _add_module(self, module: Module) -> None:
        """Add a module, and the packages that load before it."""
        if module not in self.modules:
            self.modules[module] = None
            if (parent := module.name.rpartition(".")[0]) in sys.modules:
                self._add_module(self._project.module(parent))

    def _declare(self, lead: _Lead, binding: Binding, path: Chain, found: Declaration) -> None:
        statement, name = binding.statement, path[0]
        node, scope, chain = statement.node, statement.scope, (*lead.chain, name)
        value = scope.values[name]
        if lead.use.effect == "call":
            called = ".".join(path if path[1:] or found.kind != "entity" else (name, "operation"))
            reason = f"a workflow cannot call this {found.kind} directly"
            fix = f"write {_INSTEAD_OF_CALLING[found.kind].format(called)}"
            self._refuse(lead, ".".join(path), reason, fix, "direct-call")
        if statement is self._entry.statement:
            return
        if isinstance(node, Definition):
            self.kept[statement, found] = None
        if isinstance(node, Function):
            self._keep_signature(statement, node, found, chain)
        elif isinstance(node, ast.ClassDef):
            for field in fields_of(node, value) if found.kind == "machine" else ():
                self.kept[statement, field] = None
                self._keep_if_possible(statement, field.annotation, chain)
            if path[1:] and not path[1].startswith("__"):
                self._keep_operation(lead, statement, value, path[1], found)
        # What is left is an assignment, such as `pay = app.capability("pay")(charge)`.
        elif same := [use for use in statement.uses if scope.values_along(use.path)[-1] is value]:
            self.kept[statement, f"{name} = {'.'.join(same[0].path)}"] = None
            original = same[0]._replace(path=same[0].path + path[1:], effect="read")
            self.lead([original], scope, chain)
        else:
            reason = f"this {found.kind} has no `def` from which to take its signature"
            self._refuse(lead, name, reason, f'give its name instead: "{found.name}"')

    def _keep_operation(
        self, lead: _Lead, statement: Statement, kind: type, name: str, found: Declaration
    ) -> None:
        method, label = getattr_static(kind, name, None), f"{kind.__name__}.{name}"
        nodes = []
        if found.kind == "entity" and type(method) is FunctionType and not name.startswith("_"):
            method = unwrap(method)  # It may be inherited, even from another module.
            module = self._project.module(
                stored_module_name(method.__globals__), method.__globals__
            )
            nodes = module.nodes_around(method.__code__)
        if nodes and isinstance(node := nodes[-1], Function) and node.name == name:
            self._keep_signature(statement, node, found, (*lead.chain, label))
        else:
            reason = f"it is not an operation, and the rest of this {found.kind} stays on the host"
            self._refuse(lead, label, reason, "define it outside the class")

    def _keep_signature(
        self, statement: Statement, node: Function, found: Declaration, chain: Chain
    ) -> None:
        signature = signature_of(node, statement.scope, found.kind)
        self.kept[statement, signature] = None
        # The host checks the arguments, but only the program can turn the result into an object.
        for annotation in signature.annotations():
            self._keep_if_possible(statement, annotation, chain)
        self._leads += _leads_of(node.returns, statement, chain)

    def _keep_if_possible(
        self, statement: Statement, annotation: ast.expr | None, chain: Chain
    ) -> None:
        self._optional.append((_leads_of(annotation, statement, chain), (statement, annotation)))

    def refuse_definition(self, scope: Scope, name: str, reason: str, fix: str) -> None:
        node = scope.bindings_of(name)[0].statement.node
        lead = _Lead(Use((name,), node), scope, self.definitions[scope, name][:-1])
        self._refuse(lead, name, reason, fix, "changed-value")

    def _refuse(
        self, lead: _Lead, last: str, reason: str, fix: str, code: str = "cannot-enter"
    ) -> None:
        *chain, holder = lead.chain
        if lead.use.function not in ("", "lambda", holder):
            holder += f".{lead.use.function}"
        message = f"{' → '.join([*chain, holder, last])}: {reason}"
        problem = lead.scope.module.diagnostic(lead.use.node, code, message, fix)
        # A class with many fields of one library needs only one message.
        self.problems.setdefault((lead.chain, reason, code == "direct-call" and problem), problem)


def _leads_of(annotation: ast.expr | None, statement: Statement, chain: Chain) -> list[_Lead]:
    uses = uses_in_annotation(annotation, "value") if annotation else []
    if isinstance(statement.node, ast.ClassDef):  # An inherited operation may be in another file.
        uses = [use._replace(node=statement.node) for use in uses]
    return [_Lead(use, statement.scope, chain) for use in uses]


def _differ(factory: Scope, name: str) -> bool:
    """Whether a name means one thing in a factory, and another in its module."""
    module = factory.module
    bindings = [*factory.bindings_of(name), *module.top.bindings_of(name)]
    targets = {each.imported and module.target_of(each.imported) for each in bindings}
    return len(targets) > 1 or None in targets


def _is_logger_from_a_helper(value: object, statement: Statement) -> bool:
    match statement.node:
        case ast.Assign([ast.Name()], ast.Call(called)) | ast.AnnAssign(value=ast.Call(called)):
            return issubclass(type(value), Logger) and dotted(called)[-1:] != ("getLogger",)
    return False


def _is_constant(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)


def _forward_references(value: Any, statement: Statement) -> Iterator[Use]:
    """The names that a type alias gives as text, such as `Node` in `Tree = list["Node"]`."""
    node = statement.node
    is_alias = isinstance(node, ast.AnnAssign) and "TypeAlias" in ast.unparse(node.annotation)
    found = [ForwardRef(value) if is_alias and type(value) is str else value]
    for each in found:
        if type(each) is ForwardRef:
            for tree in parsed_annotation(each.__forward_arg__, node):
                yield from uses_in_annotation(tree, "field")
        elif type(each) is TypeVar:
            found += [each.__bound__, *each.__constraints__]
        elif type(each) is GenericAlias:
            found += (ForwardRef(part) if type(part) is str else part for part in get_args(each))
        elif type(each).__module__ in ("typing", "types"):
            found += get_args(each)
