"""Finds the top-level models, enumerations and type aliases that may be the same in every run.

This judges only their form, and lists the names that they read. The guest sees what those names
hold, and decides whether to build a definition once (`guests/python/definitions.py`).
"""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress

Path = tuple[str, ...]  # a dotted name

# Other methods with such names may be hooks, which run as a class or a subclass is defined.
_HOOK_PREFIXES = ("_", "model_")
_NOT_HOOKS = re.compile(
    "model_post_init"
    "|__(add|bool|call|contains|eq|format|[gl][et]|getitem|hash|iter|len|mul|neg?|repr|str|sub)__"
)
_PLAIN = (ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp)


class _Varies(Exception):
    """The definition may do more than its names show."""


class Inputs:
    """The dotted names that executing a definition reads, and those of them that it calls."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reads: dict[Path, None] = {}
        self.calls: dict[Path, None] = {}

    def of_class(self, node: ast.ClassDef) -> None:
        if node.decorator_list or not node.bases or getattr(node, "type_params", None):
            raise _Varies
        # A shared method reads the run's globals by name, and can reach them in no other way.
        for inner in ast.walk(node):
            if isinstance(inner, ast.Global) or _path(inner) in (("globals",), ("ClassVar",)):
                raise _Varies
        if "cls" in changed_names(ast.walk(node)):
            raise _Varies
        self._values([*node.bases, *(keyword.value for keyword in node.keywords)])
        for statement in node.body:
            self._member(statement)

    def _member(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name()], value):
                self._values([value])
            case ast.AnnAssign(ast.Name(), annotation, value):
                self.of_type(annotation)
                self._values([value])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if not _may_be_hook(name):
                for decorator in node.decorator_list:
                    self._values(
                        [decorator if isinstance(decorator, ast.Call) else _called(decorator)]
                    )
                self._values([*node.args.defaults, *node.args.kw_defaults])
                arguments = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
                for hint in filter(None, (node.returns, *(each.annotation for each in arguments))):
                    self.of_type(hint)
            case _:
                raise _Varies

    def of_type(self, node: ast.expr) -> None:
        """As for a value, but text may name a type."""
        match node:
            case ast.Constant(str(text)):
                with suppress(SyntaxError, ValueError):  # It is a description in `Annotated`.
                    self.of_type(ast.parse(text, mode="eval").body)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self.of_type(part)
            case ast.BinOp(left, _, right):
                self.of_type(left)
                self.of_type(right)
            case ast.Name(self.name):
                pass  # pydantic takes this to mean the class itself.
            case _:
                self._values([node])

    def _values(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if not isinstance(node, ast.expr):
                continue
            if path := _path(node):
                if path[-1] == "ClassVar":
                    raise _Varies
                self.reads[path] = None
            elif isinstance(node, ast.Subscript) and (path := _path(node.value)):
                self._values([node.value])
                if path[-1] == "Literal":
                    self._values([node.slice])
                else:
                    self.of_type(node.slice)
            elif isinstance(node, ast.Call) and (path := _path(node.func)):
                self.calls[path] = None
                keywords = [each.value for each in node.keywords if not _is_plain_factory(each)]
                self._values([node.func, *node.args, *keywords])
            elif isinstance(node, _PLAIN):
                self._values(ast.iter_child_nodes(node))
            else:
                raise _Varies


def inputs_of(node: ast.stmt, changed: set[str]) -> Inputs | None:
    """None if each run must execute the statement. `changed` is from `changed_names`."""
    with suppress(_Varies):
        match node:
            case ast.ClassDef(name) if name not in changed:
                inputs = Inputs(name)
                inputs.of_class(node)
                return inputs
            case ast.Assign([ast.Name(name)], ast.Subscript() | ast.BinOp(op=ast.BitOr()) as value):
                inputs = Inputs("")
                inputs.of_type(value)
                inputs.name = name
                return inputs
    return None


def changed_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names on the way to each attribute that the code sets, and to each model it rebuilds."""
    paths = []
    for node in nodes:
        if isinstance(node, ast.Attribute):
            if not isinstance(node.ctx, ast.Load) or node.attr == "model_rebuild":
                paths += [_path(inner) for inner in ast.walk(node.value)]
        elif isinstance(node, ast.Call) and _path(node.func) in (("setattr",), ("delattr",)):
            paths += map(_path, node.args[:1])
    return {name for path in paths for name in path}


def _path(node: ast.AST) -> Path:
    """The dotted name that a node is, or () if it is something else."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return (node.id, *reversed(names)) if isinstance(node, ast.Name) else ()


def _called(function: ast.expr) -> ast.Call:
    return ast.Call(function, [], [])


def _may_be_hook(name: str) -> bool:
    is_private = name.startswith("_") and not name.endswith("_")
    return name.startswith(_HOOK_PREFIXES) and not is_private and not _NOT_HOOKS.fullmatch(name)


def _is_plain_factory(keyword: ast.keyword) -> bool:
    """Like a method, such a function runs only later, with the globals of the run that calls it."""
    function = keyword.value
    if keyword.arg != "default_factory" or not isinstance(function, ast.Lambda):
        return False
    return not function.args.defaults and not function.args.kw_defaults
