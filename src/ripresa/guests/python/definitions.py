"""Builds a program's pydantic models once for a guest, since that takes longer than a whole run.

The compiler offers each top-level definition that might be the same in every run, with the names
that it reads (`compiler/python/definitions.py`). If those names hold only constants, the definition
is built once and then guarded as the library is. Otherwise each run executes it as written.

The methods of a shared class look their globals up in the run that is being fed.
"""

from collections.abc import Hashable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, auto
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, get_origin
from uuid import UUID

from pydantic import BaseModel

from ripresa.guests.python import addresses, classes, sharing, tracking
from ripresa.guests.python.cpython import HEAP_TYPE, freeze
from ripresa.guests.python.settings import Settings
from ripresa.protocol.python import PACKAGE, PYDANTIC_MODULES, Definition

_SCALARS = (type(None), type(...), bool, int, float, str, bytes, Decimal, timedelta, UUID)
# Besides pydantic's functions, a definition may call these. Their results depend on nothing else.
_PURE = (
    *(Decimal, UUID, date, datetime, time, timedelta, dict, frozenset, list, set, tuple),
    *(auto, cached_property, classmethod, property, staticmethod),
)
# This bounds the memory for a definition that reads other constants in each run.
_MOST_VARIANTS = 4
_MISSING = object()


class _Varies(Exception):
    """The definition may not be the same in every run."""


class _GlobalsOfRun(dict[str, Any]):
    """The builtins of shared code. The interpreter looks here for each name that it lacks."""

    def __init__(self, module: str, definitions: "Definitions") -> None:
        # An import statement does not consult `__missing__`.
        super().__init__(__import__=lambda *args: self.__missing__("__import__")(*args))
        self._module = module
        self._definitions = definitions

    def __missing__(self, name: str) -> Any:
        return _look_up(vars(self._definitions.modules[self._module]), name)


class Definitions:
    def __init__(self, offered: tuple[tuple[Any, ...], ...], settings: Settings) -> None:
        self.modules: dict[str, ModuleType] = {}  # These belong to the run that is being fed.
        self._offered = [Definition(*each) for each in offered]
        self._settings = settings
        self._reused_last = False
        # For each definition, what was built from each set of constants. None is not shared.
        self._built: list[dict[Hashable, object]] = [{} for _ in offered]

    def reuse(self, number: int, scope: dict[str, Any]) -> bool:
        """Bind a definition's name in a run's module, or say that the run must execute it."""
        definition, built = self._offered[number], self._built[number]
        nothing_ran = definition.is_adjacent and self._reused_last
        self._reused_last = False
        # A run that has changed something, such as `BaseModel.model_config`, may get another class.
        if not nothing_ran and self._settings.containers_have_changed():
            return False
        try:
            key = tuple(_identity(_resolve(scope, path)) for path in definition.reads)
            if key not in built and len(built) < _MOST_VARIANTS:
                is_pure = all(_is_pure(_resolve(scope, path)) for path in definition.calls)
                built[key] = self._build(definition, scope) if is_pure else None
        except _Varies:
            return False
        if (value := built.get(key)) is None:
            return False
        scope[definition.name], self._reused_last = value, True
        if isinstance(value, type) and classes.current is not None:
            classes.current.add(value)
        return True

    def _build(self, definition: Definition, scope: dict[str, Any]) -> object:
        own = {name: scope[name] for name in ("__name__", "__package__")}
        own["__builtins__"] = _GlobalsOfRun(scope["__name__"], self)
        # The run that happens to come first must neither shape the result nor be changed by it.
        saved, of_run = self._settings.reset(), (addresses.current, classes.current)
        addresses.current = classes.current = None
        try:
            exec(definition.code, own)
        except MemoryError:
            raise
        except Exception:  # The run executes it again, and gets the error with its own trace.
            return None
        finally:
            addresses.current, classes.current = of_run
            had_effects = self._settings.reset()
            for setting, value in saved.items():
                setting.set(value)
        result = own.pop(definition.name)
        if had_effects or not _is_shareable(result):
            return None
        parts = tracking.parts_of([result], sharing.SHARED)
        if any(part is not result and _belongs_to_a_run(part, own) for part in parts):
            return None
        tracking.track_containers(self._settings, parts)
        sharing.share(parts)
        sharing.SHARED[id(result)] = result
        if isinstance(result, type):
            classes.BUILT_ONCE.add(id(result))
            freeze(result)
        return result


def _look_up(scope: dict[str, Any], name: str) -> Any:
    return scope[name] if name in scope else scope["__builtins__"][name]


def _resolve(scope: dict[str, Any], path: tuple[str, ...]) -> Any:
    """The value of a dotted name, found without running any of the program's code."""
    try:
        value = _look_up(scope, path[0])
    except KeyError:
        raise _Varies from None
    for name in path[1:]:
        if type(value) is ModuleType:
            value = vars(value).get(name, _MISSING)
        elif isinstance(value, type) and _identity(value):
            value = getattr(value, name, _MISSING)
        else:
            raise _Varies
    return value


def _identity(value: Any) -> Hashable:
    """What tells one constant from another. Raises `_Varies` for any other value."""
    kind: Any = type(value)
    if id(value) in sharing.SHARED:
        # Each run has its own cache of the classes that are made from a generic model.
        is_generic = kind is type(BaseModel) and getattr(value, "__parameters__", None)
        if not is_generic and kind is not ModuleType:
            return id(value)
    elif kind is type and not value.__flags__ & HEAP_TYPE:
        return id(value)
    elif kind in _SCALARS:
        return kind, repr(value)
    elif kind is tuple:
        return kind, *map(_identity, value)
    elif kind is MethodType:
        return _identity(value.__self__), _identity(value.__func__)
    elif kind is BuiltinFunctionType and type(value.__self__) is ModuleType:
        return id(value)
    raise _Varies


def _is_pure(callee: Any) -> bool:
    package = str(getattr(callee, "__module__", "")).partition(".")[0]
    return callee in _PURE or (package in PYDANTIC_MODULES and type(callee) is not MethodType)


def _is_shareable(value: Any) -> bool:
    if not isinstance(value, type):
        return get_origin(value) is not None  # It is an alias of a type.
    if issubclass(value, BaseModel):
        return value.__pydantic_complete__
    return issubclass(value, Enum) and not issubclass(value, Flag)  # A flag gains members.


def _belongs_to_a_run(part: Any, shared_globals: dict[str, Any]) -> bool:
    """pydantic reads annotations that are text in the run's own module, and may find anything."""
    if type(part) is FunctionType:
        is_program = str(part.__globals__.get("__name__")).startswith(PACKAGE)
        return is_program and part.__globals__ is not shared_globals
    return isinstance(part, type) and str(part.__module__).startswith(PACKAGE)
