"""Finds the code that a program may run, so that the rules can leave the rest alone.

It goes by names: a function may run once code that may run mentions it. The flow analysis is no
use here, since it only follows what can carry `ctx`. If this search misses a call, the guest still
refuses whatever that call may not do.
"""

import ast
import posixpath
import re
from collections.abc import Iterator

from ripresa.compiler.plan import FilePlan, Plan
from ripresa.compiler.python.conditions import Conditions, last_name

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_File = FilePlan[ast.Module]
# A name, and where it is mentioned: a file's path for a variable, or one of the two below.
_Mention = tuple[str, str]
_AS_ATTRIBUTE, _IN_TEXT = ".", '"'
_ANY = "*"  # a name that is computed

# Any other decorator or base class may call what it is given, or put it in a registry.
_PASSIVE = {
    *("abstractmethod", "cache", "cached_property", "classmethod", "contextmanager", "dataclass"),
    *("final", "lru_cache", "overload", "property", "setter", "staticmethod", "total_ordering"),
    *("ABC", "Generic", "Protocol", "object"),
}
# The library calls these on any object that has them, as `csv.writer` calls `write`.
_DUCK_METHODS = re.compile(r"_.*_|(read|write|seek).*|close|flush|tell|get|items|keys|send|throw")
_TAKE_COMPUTED_NAMES = ("attrgetter", "dir", "getattr", "getmembers", "methodcaller", "vars")


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


class Reachable:
    def __init__(self, plan: Plan[ast.Module]) -> None:
        self._plan = plan
        self.nodes: dict[str, list[ast.AST]] = {}  # by path, for the files that may be imported
        self.conditions: dict[str, Conditions] = {}
        self._mentioned: set[_Mention] = set()
        # What a mention leads to: further mentions, or code of a file.
        self._implied: dict[_Mention, list[_Mention]] = {}
        self._waiting: dict[_Mention, list[tuple[_File, _Definition]]] = {}
        self._entered: set[_Definition] = set()
        self._members: set[_Definition] = set()  # those that are defined in a class
        self._with_attribute: set[ast.expr] = set()
        self._lazy: set[str] = set()  # the files whose annotations are not evaluated
        # The flag says that the node is inside a function.
        self._stack: list[tuple[_File, ast.AST, bool]] = []
        # Extraction has already cut a workflow down to what it reaches.
        for path in plan.files if plan.function else [plan.entry]:
            self._load(path)
        self._mention(_AS_ATTRIBUTE, "run")
        while self._stack:
            self._visit(*self._stack.pop())

    def is_used(self, path: str, name: str) -> bool:
        """Whether code that may run mentions this global of a file."""
        ways = ((path, name), (path, _ANY), (_AS_ATTRIBUTE, name), (_IN_TEXT, name))
        return not self._mentioned.isdisjoint(ways)

    def is_dead(self, method: _Definition) -> bool:
        return method in self._members and method not in self._entered

    def _load(self, path: str) -> None:
        if path in self._plan.files and path not in self.nodes:
            file = self._plan.files[path]
            self.nodes[path] = []
            self.conditions[path] = Conditions(file, bool(self._plan.function))
            for first in file.tree.body[:2]:
                if isinstance(first, ast.ImportFrom) and first.module == "__future__":
                    self._lazy.update(path for each in first.names if each.name == "annotations")
            self._stack.append((file, file.tree, False))
            folder = path
            while folder := posixpath.dirname(folder):
                self._load(f"{folder}/__init__.py")

    def _visit(self, file: _File, node: ast.AST, in_function: bool) -> None:
        self.nodes[file.path].append(node)
        parts: list[ast.AST] = []
        if isinstance(node, ast.Name):
            self._name(file, node)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                self._text(node.value)
        elif isinstance(node, _Definition) and not in_function:
            parts = self._define(file, node)
        elif not _only_lists_names(node):
            parts = self.conditions[file.path].parts_that_run(node)
            if isinstance(node, ast.Attribute):
                self._with_attribute.add(node.value)
                self._mention(_AS_ATTRIBUTE, node.attr)
            elif isinstance(node, ast.Call):
                self._call(file, node)
            elif isinstance(node, ast.ImportFrom):
                self._import(file, node)
        self._stack += [(file, part, in_function) for part in parts]

    def _name(self, file: _File, node: ast.Name) -> None:
        self._mention(file.path, node.id)
        if node not in self._with_attribute:
            self._mention(file.path, f"{node.id}.{_ANY}")

    def _text(self, text: str) -> None:
        """A text may name a method, as in `getattr(x, "name")` and `"{0.name}".format(x)`."""
        for name in [text] if text.isidentifier() else re.findall(r"\.(\w+)", text):
            self._mention(_IN_TEXT, name)

    def _call(self, file: _File, node: ast.Call) -> None:
        name = last_name(node.func)
        if name in ("globals", "locals", "vars") and not node.args:
            self._mention(file.path, _ANY)
        elif name in _TAKE_COMPUTED_NAMES:
            named = node.args[1:2] if name == "getattr" else node.args[:1]
            if not all(isinstance(each, ast.Constant) for each in named):
                self._mention(_IN_TEXT, _ANY)

    def _import(self, file: _File, node: ast.ImportFrom) -> None:
        dotted = "." * node.level + (node.module or "")
        source = file.imports.get(dotted, "")
        self._load(source)
        for alias in node.names:
            name = bound_name(alias)
            if path := file.imports.get(f"{dotted}{'.' if node.module else ''}{alias.name}"):
                self._load(path)
                # A module that is passed around whole may have any of its functions called.
                self._imply((file.path, f"{name}.{_ANY}"), (path, _ANY))
            elif source and name == "*":
                # The other file's globals count as this one's, whether mentioned yet or not.
                for each in ast.walk(file.tree):
                    if isinstance(each, ast.Name):
                        self._imply((file.path, each.id), (_AS_ATTRIBUTE, each.id))
                self._imply((file.path, _ANY), (source, _ANY))
            elif source:
                for mention in ((file.path, name), (file.path, _ANY), (_AS_ATTRIBUTE, name)):
                    self._imply(mention, (_AS_ATTRIBUTE, alias.name))

    def _define(self, file: _File, node: _Definition) -> list[ast.AST]:
        """Make a definition wait for its name. Returns the parts that run as it is defined."""
        hooks = node.decorator_list + (node.bases if isinstance(node, ast.ClassDef) else [])
        is_passive = all(last_name(_callee(each)) in _PASSIVE for each in hooks)
        mentions = [(file.path, node.name), (file.path, _ANY), (_AS_ATTRIBUTE, node.name)]
        if isinstance(node, ast.ClassDef):
            mentions.append((_IN_TEXT, node.name))  # An annotation may be a text.
        if self._plan.function or not is_passive or getattr(node, "keywords", None):
            self._enter(file, node, whole=True)
        elif node in self._members:
            self._wait(file, node, mentions[:1])  # Its class waits for the other mentions.
        elif node.name == "__getattr__":
            self._enter(file, node)
        else:
            self._wait(file, node, mentions)
        if isinstance(node, ast.ClassDef):
            self._members.update(_members(node))
            return list(ast.iter_child_nodes(node))
        defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
        annotations = () if file.path in self._lazy else _annotations(node)
        return [*node.decorator_list, *defaults, *annotations]

    def _enter(self, file: _File, node: _Definition, whole: bool = False) -> None:
        """Take a function to be called, or a class to be used. `whole` includes every member."""
        if node in self._entered and not whole:
            return
        if isinstance(node, ast.ClassDef):
            for member in _members(node):
                if whole or _DUCK_METHODS.fullmatch(member.name):
                    self._enter(file, member, whole)
                else:
                    ways = [(_AS_ATTRIBUTE, member.name), (_IN_TEXT, member.name), (_IN_TEXT, _ANY)]
                    self._wait(file, member, ways)
        elif node not in self._entered:
            parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            self.nodes[file.path] += parameters
            annotations = _annotations(node) if file.path in self._lazy else ()
            self._stack += [(file, part, True) for part in (*node.body, *annotations)]
        self._entered.add(node)

    def _wait(self, file: _File, node: _Definition, mentions: list[_Mention]) -> None:
        if self._mentioned.isdisjoint(mentions):
            for mention in mentions:
                self._waiting.setdefault(mention, []).append((file, node))
        else:
            self._enter(file, node)

    def _imply(self, cause: _Mention, effect: _Mention) -> None:
        if cause in self._mentioned:
            self._mention(*effect)
        else:
            self._implied.setdefault(cause, []).append(effect)

    def _mention(self, where: str, name: str) -> None:
        mentions = [(where, name)]
        for mention in mentions:  # The list grows on the way.
            if mention not in self._mentioned:
                self._mentioned.add(mention)
                mentions += self._implied.pop(mention, ())
                for file, node in self._waiting.pop(mention, ()):
                    self._enter(file, node)


def _only_lists_names(node: ast.AST) -> bool:
    """Whether it is a docstring or `__all__`, whose texts call nothing."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    is_list = isinstance(node, ast.Assign) and isinstance(node.value, ast.List | ast.Tuple)
    return is_list and last_name(vars(node)["targets"][0]) == "__all__"


def _callee(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Subscript):
        return node.value
    return node.func if isinstance(node, ast.Call) else node


def _members(node: ast.AST) -> Iterator[_Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield child
        elif isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
            yield from _members(child)


def _annotations(node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.expr]:
    parameters = [each for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]
    return list(filter(None, (*(each.annotation for each in parameters), node.returns)))
