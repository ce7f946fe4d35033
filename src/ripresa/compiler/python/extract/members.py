"""Tells which members of a class a program can do without, as long as its code never names them.

A model that the app shares often has a method such as `save`, and a class of settings has keys
beside its rates. Neither should be stored, nor keep a workflow out of the sandbox.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from ripresa.compiler.python.extract.modules import Project, Statement, first_line
from ripresa.compiler.python.extract.uses import Function, Use, dotted

# Code that computes the name of an attribute may mean any member.
ANY_NAME = "*"
_BY_TEXT = ("getattr", "hasattr", "attrgetter", "methodcaller")
_LISTINGS = ("vars", "dir", "get_type_hints", "__dict__", "__annotations__", "__getattribute__")
# A name in a text is the whole text, or part of a path such as that in "{order.total}".
_NAME_IN_TEXT = re.compile(r"^\w+(?=\.|$)|(?<=\.)\w+")

# Other decorators may register a method, as pydantic's do.
_PLAIN_DECORATORS = {
    *("classmethod", "staticmethod", "property", "cached_property"),
    *("abstractmethod", "final", "override"),
}
# The standard library calls these on whatever it is given.
_PROTOCOLS = ("keys", "items", "read", "readline", "write", "flush", "close", "aclose")
# The classes of these libraries call only methods that they define too.
_PLAIN_LIBRARIES = ("builtins", "abc", "typing")
_KNOWN_LIBRARIES = (*_PLAIN_LIBRARIES, "collections", "enum", "pydantic")


class Member(NamedTuple):
    name: str
    node: ast.stmt

    def holds(self, use: Use) -> bool:
        return self.node.lineno <= use.node.lineno <= (self.node.end_lineno or 0)

    def placeholder(self) -> str:
        """What is stored in its place. A method stays one, for the sake of abstract classes."""
        if isinstance(self.node, Function):
            message = f"{self.name} stayed on the host, since the workflow's code never names it"
            return f"def {self.name}(*_, **__): raise NotImplementedError({message!r})"
        return f"{self.name}: object" if isinstance(self.node, ast.AnnAssign) else "pass"


def separable_members(statement: Statement, project: Project) -> Iterator[Member]:
    """The members of a class that neither Python nor a library would look for by itself."""
    node = statement.node
    if not isinstance(node, ast.ClassDef):
        return
    kind = statement.scope.values.get(node.name)
    if not isinstance(kind, type):
        return
    family = [kind]
    for each in family:  # A mixin's members mean whatever the other bases of its heirs say.
        family += type.__subclasses__(each)
    bases = {base for each in family for base in each.__mro__}
    foreign = {each for each in bases if not project.is_own(each.__module__)}
    libraries = {each.__module__.partition(".")[0] for each in (*foreign, *map(type, family))}
    if not libraries.issubset(_KNOWN_LIBRARIES):
        return
    has_fields = node.decorator_list or hasattr(kind, "__dataclass_fields__")
    is_record = has_fields or not bases.isdisjoint((tuple, dict))
    is_plain = libraries.issubset(_PLAIN_LIBRARIES) and not is_record
    needed = {*_PROTOCOLS, *_read_by_body(node), *(n for each in foreign for n in _hooks_of(each))}
    for member in _on_their_own_lines(node, statement.scope.module.lines):
        match member:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                decorators = {"".join(dotted(each)[-1:]) for each in member.decorator_list}
                is_separable = decorators <= _PLAIN_DECORATORS
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name), value=ast.expr()):
                is_separable = is_plain and not _is_descriptor(vars(kind).get(name))
            case _:
                continue
        if is_separable and name not in needed and not re.fullmatch(r"__.*|_.*_", name):
            yield Member(name, member)


def names_in(
    nodes: Iterable[ast.AST], statement: Statement, without: Iterable[Member] = ()
) -> Iterator[str]:
    """The names by which this code, a part of the statement, may get at a member of a class."""
    of_modules = set(_attributes_of_modules(statement))
    stack, skipped = list(nodes), {each.node for each in without}
    while stack:
        node = stack.pop()
        if node in skipped:
            continue
        match node:
            case ast.Expr(ast.Constant()):  # It is a docstring.
                continue
            case ast.Call() if _is_given_a_literal_name(node):
                stack += [*node.args, *node.keywords]
                continue
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) if name in _LISTINGS:
                yield ANY_NAME
            case ast.Name(name) | ast.Attribute(attr=name) if name in _BY_TEXT:
                yield ANY_NAME
            case ast.Attribute() if node in of_modules:
                pass  # `steps.save` says nothing of a method `save`.
            case ast.Attribute(attr=name) | ast.AnnAssign(ast.Name(name)):
                yield name  # A field may be filled from the attribute that has its name.
            case ast.MatchClass():
                yield from node.kwd_attrs
            case ast.Constant(str(text)):
                yield from _NAME_IN_TEXT.findall(text)
        stack += ast.iter_child_nodes(node)


def _is_given_a_literal_name(call: ast.Call) -> bool:
    match dotted(call.func)[-1:]:
        case ("getattr" | "hasattr",):
            names = call.args[1:2]
        case ("attrgetter",):
            names = call.args
        case ("methodcaller",):
            names = call.args[:1]
        case _:
            names = []
    return bool(names) and all(isinstance(each, ast.Constant) for each in names)


def _attributes_of_modules(statement: Statement) -> Iterator[ast.AST]:
    for use in statement.uses:
        node: ast.AST = use.node
        for owner in reversed([] if use.imported else statement.scope.values_along(use.path)[:-1]):
            if isinstance(node, ast.Attribute):
                if type(owner) is ModuleType:
                    yield node
                node = node.value


def _hooks_of(base: type) -> Iterator[str]:
    """A library no longer calls what it has deprecated, such as pydantic's `from_orm`."""
    for name, each in vars(base).items():
        if not hasattr(getattr(each, "__func__", each), "__deprecated__"):
            yield name


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__set_name__") or hasattr(type(value), "__get__")


def _read_by_body(node: ast.ClassDef) -> Iterator[str]:
    """The names that a class reads as it is defined."""
    for each in node.body:
        parts = [*each.decorator_list, each.args] if isinstance(each, Function) else [each]
        for inner in (inner for part in parts for inner in ast.walk(part)):
            if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Store):
                yield inner.id
            elif isinstance(inner, ast.AugAssign):
                yield from dotted(inner.target)[:1]


def _on_their_own_lines(node: ast.ClassDef, lines: list[str]) -> Iterator[ast.stmt]:
    for member, after in zip(node.body, [*node.body[1:], None], strict=True):
        is_first = lines[member.lineno - 1][: member.col_offset].isspace()
        if is_first and (after is None or first_line(after) > (member.end_lineno or 0)):
            yield member
