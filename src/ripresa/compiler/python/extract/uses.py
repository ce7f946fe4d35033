"""Finds the names that a piece of code takes from the scope around it, and what it does to them."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ripresa.compiler.interpreter import undisturbed

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

# "store" gives the last name of a path a new value, and "change" alters the value that it has.
Effect = Literal["read", "call", "derive", "store", "change", "import"]
# Python evaluates no annotation that is text. Libraries read a "field", and seldom a "hint".
Need = Literal["value", "field", "hint"]

MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "reverse", "rotate", "sort"),
    *("add", "discard", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("clear", "pop", "popitem", "popleft", "put", "put_nowait", "remove"),
    *("move_to_end", "setdefault", "subtract", "update"),
}


class Imported(NamedTuple):
    """One name of an import statement."""

    node: Import
    alias: ast.alias

    @property
    def name(self) -> str:
        return self.alias.asname or self.alias.name.partition(".")[0]


class Use(NamedTuple):
    path: tuple[str, ...]  # a name, and the attributes that follow it
    node: ast.expr | ast.stmt
    effect: Effect = "read"
    need: Need = "value"
    function: str = ""  # the outermost function whose body it is in
    imported: Imported | None = None  # set if an import inside the code gives the name


def uses_in(nodes: Iterable[ast.AST], lazy_annotations: bool) -> list[Use]:
    return _Finder(lazy_annotations).find((node, _Where()) for node in nodes)


def uses_in_annotation(node: ast.expr, need: Need) -> list[Use]:
    """The uses of an annotation that is read whether or not it is written as text."""
    finder = _Finder(lazy_annotations=False)
    return finder.find((each, _Where(need=need)) for each in (node, *_quoted(node)))


def dotted(node: ast.AST) -> tuple[str, ...]:
    """The path of an expression such as `a.b.c`. It is empty for any other expression."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else ()


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    named = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs]
    return [each for each in (*named, arguments.kwarg) if each]


def bound_by(nodes: Iterable[ast.AST]) -> dict[str, list[Imported]]:
    """The names that these nodes bind in their own scope, each with the imports that do so."""
    names: dict[str, list[Imported]] = {}
    outer: list[str] = []
    stack = list(nodes)
    while stack:
        node = stack.pop()
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.setdefault(node.id, [])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.setdefault(node.name, [])
            case ast.Import() | ast.ImportFrom():
                for imported in (Imported(node, alias) for alias in node.names):
                    names.setdefault(imported.name, []).append(imported)
            case ast.Global() | ast.Nonlocal():
                outer += node.names
            case ast.comprehension():
                stack += [node.iter, *node.ifs]
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                names.setdefault(name, [])
                stack += ast.iter_child_nodes(node)
            case ast.Name() | ast.Constant() | ast.Lambda():
                pass
            case _:
                stack += ast.iter_child_nodes(node)
    return {name: imports for name, imports in names.items() if name not in outer}


def parsed_annotation(text: str, at: ast.expr | ast.stmt) -> list[ast.expr]:
    """The expressions in an annotation that is written as text, all placed at `at`."""
    with suppress(SyntaxError, ValueError), undisturbed():
        tree = ast.parse(text.strip(), mode="eval").body
        for node in ast.walk(tree):
            ast.copy_location(node, at)
        return [tree, *_quoted(tree)]
    return []


def _quoted(node: ast.expr) -> Iterator[ast.expr]:
    """The parts of an annotation that are written as text."""
    match node:
        case ast.Constant(value=str(text)):
            yield from parsed_annotation(text, node)
        case ast.Subscript(slice=ast.Tuple(elts=[kind, *_])) if "Annotated" in dotted(node.value):
            yield from _quoted(kind)
        case ast.Subscript() if "Literal" not in dotted(node.value):
            yield from _quoted(node.slice)
        case ast.Tuple() | ast.List():
            for item in node.elts:
                yield from _quoted(item)
        case ast.BinOp():
            yield from _quoted(node.left)
            yield from _quoted(node.right)


@dataclass(frozen=True)
class _Where:
    """The surroundings of a node."""

    local: dict[str, list[Imported]] = field(default_factory=dict)  # of the functions around it
    members: frozenset[str] | None = None  # in the body of a class, what that has bound so far
    function: str = ""
    need: Need = "value"

    def inside(self, names: dict[str, list[Imported]], function: str = "") -> "_Where":
        return _Where(self.local | names, None, self.function or function, self.need)

    def needing(self, need: Need) -> "_Where":
        return _Where(self.local, self.members, self.function, need)


_Visit = tuple[ast.AST, _Where]


class _Finder:
    def __init__(self, lazy_annotations: bool) -> None:
        self._lazy = lazy_annotations
        self._found: list[Use] = []
        self._effects: dict[ast.AST, Effect] = {}  # what its parent does to a node

    def find(self, visits: Iterable[_Visit]) -> list[Use]:
        stack = list(visits)
        while stack:
            stack += self._visit(*stack.pop())
        return sorted(self._found, key=lambda use: (use.node.lineno, use.node.col_offset))

    def _visit(self, node: ast.AST, where: _Where) -> Iterator[_Visit]:
        """Note the use that a node is, or yield its parts."""
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            yield from self._reference(node, where)
        elif isinstance(node, Definition | ast.Lambda):
            yield from self._definition(node, where)
        elif isinstance(node, _Comprehension):
            first = node.generators[0]
            inner = where.inside(bound_by(each.target for each in node.generators))
            yield first.iter, where
            parts = [*first.ifs, *ast.iter_child_nodes(node)]
            yield from ((part, inner) for part in parts if part is not first)
        elif isinstance(node, ast.AnnAssign):
            is_local = where.function and where.members is None
            if is_local:
                yield from self._annotation(node.annotation, where.needing("hint"), "hint")
            else:
                need: Need = "hint" if where.members is None else "field"
                yield from self._annotation(node.annotation, where, need)
            yield from ((part, where) for part in (node.target, node.value) if part)
        elif isinstance(node, Import):
            for imported in (Imported(node, alias) for alias in node.names):
                use = Use((imported.name,), node, "import", "value", where.function, imported)
                self._found.append(use)
        elif isinstance(node, ast.If) and is_for_type_checkers(node):
            yield from ((part, where) for part in node.orelse)
        else:
            if isinstance(node, ast.Call):
                self._effects[node.func] = "call"
            elif isinstance(node, ast.AugAssign) and not where.function:
                self._effects[node.target] = "change"
            if type_parameters := _type_parameters(node):
                where = where.inside(type_parameters)
            yield from ((part, where) for part in ast.iter_child_nodes(node))

    def _reference(
        self, node: ast.Name | ast.Attribute | ast.Subscript, where: _Where
    ) -> Iterator[_Visit]:
        effect = self._effects.get(node, "read" if isinstance(node.ctx, ast.Load) else "store")
        if path := dotted(node):
            is_target = effect == "store" and len(path) == 1
            if is_target and (not where.function or where.members is not None):
                return
            if path[0] not in (where.members or ()):
                for imported in where.local.get(path[0], [None]):
                    self._found.append(
                        Use(path, node, effect, where.need, where.function, imported)
                    )
        elif not isinstance(node, ast.Name):
            is_mutator = effect == "call" and getattr(node, "attr", "") in MUTATORS
            if is_mutator or effect in ("store", "change"):
                self._effects[node.value] = "change"
            yield from ((part, where) for part in ast.iter_child_nodes(node))

    def _definition(self, node: Definition | ast.Lambda, where: _Where) -> Iterator[_Visit]:
        for decorator in getattr(node, "decorator_list", ()):
            self._effects[decorator] = "call"
            yield decorator, where
        if type_parameters := _type_parameters(node):
            where = _Where(where.local | type_parameters, where.members, where.function)
            yield from ((part, where) for part in getattr(node, "type_params", ()))
        if isinstance(node, ast.ClassDef):
            yield from self._class(node, where)
            return
        parameters = parameters_of(node.args)
        yield from ((each, where) for each in (*node.args.defaults, *node.args.kw_defaults) if each)
        for annotation in [
            *(each.annotation for each in parameters),
            getattr(node, "returns", None),
        ]:
            if annotation:
                yield from self._annotation(annotation, where, "hint")
        body = node.body if isinstance(node.body, list) else [node.body]
        names = bound_by(body)
        for each in parameters:
            names.setdefault(each.arg, [])
        inner = where.inside(names, getattr(node, "name", "lambda"))
        for statement in body:
            for name in statement.names if isinstance(statement, ast.Global) else ():
                inner.local.pop(name, None)
            yield statement, inner

    def _class(self, node: ast.ClassDef, where: _Where) -> Iterator[_Visit]:
        for base in [*node.bases, *(each.value for each in node.keywords)]:
            self._effects[base] = "derive"
            yield base, where
        for base in node.bases:
            yield from ((part, where.needing("field")) for part in _quoted(base))
        members: frozenset[str] = frozenset()
        for statement in node.body:
            bound = bound_by([statement])
            if hasattr(statement, "body") and not isinstance(statement, Definition):
                members = members.union(bound)  # A loop or a branch reads what it binds itself.
            yield statement, _Where(where.local, members, where.function)
            if not isinstance(statement, ast.AnnAssign) or statement.value:
                members = members.union(bound)

    def _annotation(self, node: ast.expr, where: _Where, need: Need) -> Iterator[_Visit]:
        # Whoever reads it later finds the module's `date`, even if the class has such a field.
        later = _Where(where.local, None, where.function, need)
        yield node, later if self._lazy else where
        yield from ((part, later) for part in _quoted(node))


def is_for_type_checkers(node: ast.If) -> bool:
    return dotted(node.test)[-1:] == ("TYPE_CHECKING",)


def _type_parameters(node: ast.AST) -> dict[str, list[Imported]]:
    return {each.name: [] for each in getattr(node, "type_params", ())}  # from Python 3.12 on
