"""Checks that the source which was cut out gives the values that the host has.

It runs that source's top level once more, in modules of its own. By then it is known to import only
what a program may. The workflow itself is not called.
"""

import builtins
import contextvars
import decimal
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property
from importlib.util import resolve_name
from inspect import getattr_static
from itertools import count
from logging import Logger
from traceback import extract_tb
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ripresa.compiler.interpreter import undisturbed
from ripresa.compiler.python.extract.entry import EDITED, Entry
from ripresa.compiler.python.extract.modules import MISSING, Module, Project
from ripresa.compiler.python.extract.reach import PASS_IT, Reach
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.python import DECLARED

_serials = count()
_SCALARS = (type(None), bool, int, str, bytes)
_INCIDENTAL = re.compile(r" at 0x\w+|__copy\d+__\.|\w+\.<locals>\.")
# Libraries keep their own books in a class under these names.
_BOOKKEEPING = re.compile(r"_abc_impl|_is_protocol|_\w+_|model_(computed_)?fields")
_DECLARED_IN_CLASSES = ("__annotations__", "__pydantic_fields__", "_member_map_")
_STOCK_ARITHMETIC = 28, decimal.ROUND_HALF_EVEN


def compare(reach: Reach, entry: Entry, files: Mapping[str, str], project: Project) -> None:
    """Add a problem for each definition that differs, or for a module that fails to load."""
    # The copies start with a context of their own, as a run does, and leave the host's alone.
    context = contextvars.Context()
    context.run(decimal.setcontext, decimal.Context(*_STOCK_ARITHMETIC))
    own, chain = _arithmetic(decimal.getcontext()), reach.libraries.get("decimal")
    context.run(_compare_modules, reach, entry, files, project)
    if chain and own not in (_STOCK_ARITHMETIC, _arithmetic(context.run(decimal.getcontext))):
        module = entry.statement.scope.module
        message = (
            f"{' → '.join(chain)} → decimal: the host computes with {own[0]} digits and {own[1]},"
            " which no statement that a program would run sets"
        )
        fix = f"set `decimal.getcontext().prec` and `.rounding` at the top of {module.file.path}"
        reach.problems["decimal"] = module.diagnostic(entry.node, "changed-value", message, fix)


def _arithmetic(context: decimal.Context) -> tuple[int, str]:
    return context.prec, context.rounding


def _compare_modules(
    reach: Reach, entry: Entry, files: Mapping[str, str], project: Project
) -> None:
    scope = entry.statement.scope
    copies = _Copies(files)
    hoisted = scope.bindings if scope.outer else ()
    states = _States(reach, project, copies.prefix, scope.module, hoisted)
    with copies.installed():
        try:
            # The others load later, if a function imports them, so the entry's are compared first.
            copies.load(scope.module.name)
            is_early = {module: copies.has(module.name) for module in reach.modules}
            for early in (True, False):
                loaded = {m: copies.load(m.name) for m in reach.modules if is_early[m] == early}
                _compare_definitions(reach, entry, loaded, states)
        except Exception as error:
            reach.problems[error] = _failure(error, entry, files)


def _compare_definitions(
    reach: Reach, entry: Entry, copies: Mapping[Module, ModuleType], states: "_States"
) -> None:
    for scope, name in reach.definitions:
        module, live = scope.module, scope.values.get(name, MISSING)
        is_workflow = scope is entry.statement.scope and name == entry.node.name
        if module not in copies or is_workflow or (scope.outer and live is MISSING):
            continue
        if issubclass(type(live), ModuleType):
            continue
        is_imported = all(each.imported for each in scope.bindings_of(name))
        describe = states.of if is_imported else states.of_definition
        states.codes.clear()
        expected = describe(live)
        if any(map(module.is_edited, states.codes)):
            reach.refuse_definition(scope, name, f"{module.file.path} {EDITED}", "restart the app")
        elif describe(vars(copies[module]).get(name, MISSING)) != expected:
            reason = (
                "its value on the host is not the one that the workflow's source gives. Other code"
                " has changed it, it differs each time, or the file has been edited"
            )
            fix = f"give it its final value in {module.file.path}, or {PASS_IT}"
            reach.refuse_definition(scope, name, reason, fix)


def _failure(error: Exception, entry: Entry, files: Mapping[str, str]) -> Diagnostic:
    places = [(each.filename, each.lineno) for each in extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    start = (entry.statement.scope.module.file.path, entry.node.lineno)
    path, line = [start, *(each for each in places if each[0] in files)][-1]
    message = f"what {entry.node.name} reaches fails to load by itself: {error!r:.300}"
    fix = "define each thing above its first use, and break any circle of imports"
    return Diagnostic("cannot-enter", message, path, line or 1, 1, fix=fix)


class _Copies:
    """The files of a source, as modules under a package that nothing else knows."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.prefix = f"__copy{next(_serials)}__"
        self._files = files
        self._loaded: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {
            "__import__": self._import,
            "print": lambda *_, **__: None,
            "breakpoint": lambda *_, **__: None,
            DECLARED: _declare,
        }

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Libraries look for a class's module in `sys.modules`, so the copies are there a while."""
        try:
            yield
        finally:
            for module in self._loaded.values():
                del sys.modules[module.__name__]

    def has(self, name: str) -> bool:
        return name in self._loaded

    def _path_of(self, name: str) -> str | None:
        stem = name.replace(".", "/")
        return next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in self._files), None)

    def load(self, name: str) -> ModuleType:
        parent, _, child = name.rpartition(".")
        package = self.load(parent) if parent else None
        if name not in self._loaded:
            if (path := self._path_of(name)) is None:
                raise ModuleNotFoundError(name)
            module = self._loaded[name] = ModuleType(f"{self.prefix}.{name}")
            sys.modules[module.__name__] = module
            module.__package__ = name if path.endswith("/__init__.py") else parent
            vars(module)["__builtins__"] = self._builtins
            with undisturbed():
                code = compile(self._files[path], path, "exec", dont_inherit=True)
            exec(code, vars(module))
            if package:
                setattr(package, child, module)
        return self._loaded[name]

    def _import(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level:
            name = resolve_name("." * level + name, scope["__package__"])
        top = name.partition(".")[0]
        if not self._path_of(top):
            return __import__(name, fromlist=fromlist)
        module = self.load(name)
        for item in fromlist or ():
            if not hasattr(module, item) and self._path_of(f"{name}.{item}"):
                self.load(f"{name}.{item}")
        return module if fromlist else self.load(top)


def _declare(kind: str, name: str) -> Callable[[Any], Any]:
    def mark(definition: Any) -> Any:
        setattr(definition, DECLARED, (kind, name))
        return definition

    return mark


class _States:
    """Describes values, so that a value and its copy have equal descriptions."""

    def __init__(
        self, reach: Reach, project: Project, prefix: str, entry: Module, hoisted: Collection[str]
    ) -> None:
        self._reach = reach
        self._project = project
        self._prefix = prefix
        self._entry = entry
        self._hoisted = hoisted  # A factory's variables are in closures only on the host.
        self._left_out = {each.name for each in reach.left_out()}
        self._open: set[int] = set()
        self.codes: list[CodeType] = []  # of the project's functions that have been described

    def of_definition(self, value: Any) -> object:
        """Describe a value at the place that defines it. Elsewhere a class is only its name."""
        if not self._is_own_class(value) or self._declaration(value):
            return self.of(value)
        if getattr(value, "__pydantic_complete__", True) is False:
            value.model_rebuild(raise_errors=False)  # The first use of a model does the same.
        members = {
            name: self.of_definition(each) if _is_nested(each, value) else self.of(each)
            for name, each in list(vars(value).items())
            if name not in self._left_out
            and (not _BOOKKEEPING.fullmatch(name) or self._is_own_function(each))
        }
        for table in _DECLARED_IN_CLASSES:
            found = vars(value).get(table) or {}
            members[table] = self.of({k: found[k] for k in found if k not in self._left_out})
        return self.of(value), self.of(value.__bases__), members

    def of(self, value: Any) -> object:
        if type(value) in _SCALARS:
            return type(value), value
        if id(value) in self._open:
            return "itself"
        if self._is_own_function(value):
            self.codes.append(value.__code__)
        self._open.add(id(value))
        try:
            return self._declaration(value) or (type(value).__name__, self._contents(value))
        finally:
            self._open.remove(id(value))

    def _contents(self, value: Any) -> object:
        kind = type(value)
        if value is MISSING or issubclass(kind, Logger):
            return value is MISSING
        if issubclass(kind, type):
            return value.__name__
        if kind is decimal.Context:  # Its flags tell what has been computed so far.
            return _arithmetic(value)
        if issubclass(kind, Enum):
            return value.name, self.of(value.value)
        if self._is_own_function(value):
            return self._function(value)
        if issubclass(kind, property):
            return self.of((value.fget, value.fset, value.fdel))
        if issubclass(kind, classmethod | staticmethod):
            return self.of(value.__func__)
        if wrapped := getattr_static(value, "__wrapped__", None):
            return self.of((wrapped, getattr(value, "registry", None)))
        is_own = self._is_own_class(kind)
        attributes = self._attributes(value) if is_own else None
        if issubclass(kind, Mapping):
            return attributes, tuple((self.of(k), self.of(v)) for k, v in value.items())
        if issubclass(kind, set | frozenset):
            return attributes, frozenset(map(self.of, value))
        if issubclass(kind, list | tuple):
            return attributes, tuple(map(self.of, value))
        if is_own:
            library: Any = next(each for each in kind.__mro__ if not self._is_own_class(each))
            is_value = library.__module__ in ("builtins", "datetime", "decimal")
            return attributes, self._text(library.__repr__(value)) if is_value else None
        if getattr_static(kind, "__repr__") is object.__repr__ and kind.__dictoffset__:
            return self._attributes(value)
        return self._text(repr(value))

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                # From Python 3.14 on, a class's annotations are a function that holds its body.
                if name not in self._hoisted and name != "__classdict__":
                    closure[name] = cell.cell_contents
        held = (function.__defaults__, function.__kwdefaults__, closure, vars(function))
        return code.co_name, code.co_firstlineno, self.of(held)

    def _attributes(self, value: Any) -> object:
        state = object.__getstate__(value)
        parts = state if isinstance(state, tuple) else (state,)
        return frozenset(
            (name, self.of(each))
            for part in parts
            for name, each in (part or {}).items()
            if name not in ("__module__", "__qualname__")  # A wrapper copies these.
            and not isinstance(getattr_static(type(value), name, None), cached_property)
        )

    def _text(self, text: str) -> str:
        live_name = self._entry.top.values["__name__"]
        text = text.replace(f"{self._prefix}.{self._entry.name}.", f"{live_name}.")
        return _INCIDENTAL.sub("", text)

    def _declaration(self, value: Any) -> object:
        return getattr_static(value, DECLARED, None) or self._reach.declaration_of(value)

    def _is_own(self, module: object) -> bool:
        if not isinstance(module, str):
            return False
        is_entry = module == self._entry.top.values["__name__"]
        return is_entry or module.startswith(self._prefix) or self._project.is_own(module)

    def _is_own_class(self, value: Any) -> bool:
        return issubclass(type(value), type) and self._is_own(value.__module__)

    def _is_own_function(self, value: Any) -> bool:
        """Generated methods, such as those of a dataclass, have no file and do not count."""
        is_written = type(value) is FunctionType and not value.__code__.co_filename.startswith("<")
        return is_written and self._is_own(value.__globals__.get("__name__"))


def _is_nested(member: Any, kind: type) -> bool:
    is_class = issubclass(type(member), type)
    return is_class and member.__qualname__.startswith(f"{kind.__qualname__}.")
