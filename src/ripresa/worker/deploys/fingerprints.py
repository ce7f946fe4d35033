"""Digests of values and of validators, which are the same in every process.

A function's digest covers its code and what that reads: closure values, globals, their attributes,
and the app's other functions. Of an object that is not plain data, only the class's name counts.
"""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any
from uuid import UUID

_SIMPLE = (NoneType, int, float, str, bytes, range, Decimal, date, time, timedelta, UUID, PurePath)
_LIBRARIES = {*sys.stdlib_module_names, "pydantic", "pydantic_core", "ripresa"}
# How many attributes deep a name such as `settings.limits.most` is followed.
_ATTRIBUTE_DEPTH = 3


def fingerprint(value: object, enclosing: type | None = None) -> str:
    """Digest a value. `enclosing` is the class whose attributes a validator may read on `self`."""
    return _Fingerprints(enclosing).of(value)


def is_library(value: object) -> bool:
    """Whether a function or a module belongs to Python, pydantic or Ripresa."""
    value = value.func if isinstance(value, partial) else value
    return _package(value) in _LIBRARIES


class _Fingerprints:
    def __init__(self, enclosing: type | None) -> None:
        self._enclosing = enclosing
        # Each value's digest, by the value's id. The value is kept so that its id is not reused.
        self._done: dict[int, tuple[object, str]] = {}
        self._packages: set[str] = set()  # the packages of the functions whose code has been read

    def of(self, value: object) -> str:
        if isinstance(value, _SIMPLE) and not isinstance(value, Enum):
            return _hashed(repr(value))
        if id(value) not in self._done:
            # A value that contains itself finds this placeholder, which ends the recursion.
            self._done[id(value)] = value, "itself"
            self._done[id(value)] = value, _hashed(repr(self._parts(value)))
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> object:
        match value:
            case Enum():
                return self.of(value.value)
            case type() if issubclass(value, Enum):
                return [(name, self.of(each)) for name, each in value.__members__.items()]
            case re.Pattern():
                return value.pattern, value.flags
            case dict():
                return sorted((self.of(key), self.of(item)) for key, item in list(value.items()))
            case set() | frozenset():
                return sorted(map(self.of, list(value)))
            case list() | tuple():
                return [*map(self.of, value)]
            case partial():
                return self.of((value.func, value.args, value.keywords))
            case MethodType():
                return self._call(value.__func__, value.__self__)
            case classmethod() | staticmethod():
                return self.of(value.__func__)
            case property():
                return self.of(value.fget)
            case CodeType():
                return value.co_code, value.co_names, self.of(value.co_consts)
            case FunctionType():
                return self._function(value)
            case type() | ModuleType():  # what code reads of it is found by `_attributes`
                return getattr(value, "__qualname__", "")
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return self.of(wrapped)
        if isinstance(call := inspect.getattr_static(value, "__call__", None), FunctionType):
            return self._call(call, value)
        return value.__qualname__ if inspect.isbuiltin(value) else type(value).__qualname__

    def _call(self, function: Any, receiver: object) -> object:
        is_read = isinstance(function, FunctionType) and not is_library(function)
        names = _names(function.__code__) if is_read else []
        return self.of(function), self.of(receiver), [*self._attributes(receiver, names)]

    def _function(self, function: FunctionType) -> object:
        read: list[object] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                read.append(cell.cell_contents)
        code, package = function.__code__, _package(function)
        is_foreign = "site-packages" in code.co_filename and package not in self._packages
        if is_library(function) or (self._packages and is_foreign):
            return function.__qualname__, self.of(read)
        self._packages.add(package)
        names = _names(code)
        read += [function.__globals__[name] for name in names if name in function.__globals__]
        attributes = [[*self._attributes(each, names)] for each in (*read, self._enclosing)]
        constants = [None if each is function.__doc__ else each for each in code.co_consts]
        return code.co_code, code.co_names, self.of(constants), self.of(read), attributes

    def _attributes(self, holder: object, names: list[str], depth: int = 1) -> Iterator[object]:
        """Yield the digests of the holder's attributes that are among `names`.

        They are looked up statically, so that no property or other code of the holder's runs.
        """
        if isinstance(holder, (*_SIMPLE, Mapping, FunctionType)) or depth > _ATTRIBUTE_DEPTH:
            return
        if isinstance(holder, ModuleType) and is_library(holder):
            return
        for name in names:
            found = None if name.startswith("__") else inspect.getattr_static(holder, name, None)
            if found is not None:
                yield name, self.of(found), [*self._attributes(found, names, depth + 1)]


def _names(code: CodeType) -> list[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sorted(set(code.co_names).union(*inner))


def _package(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _hashed(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()
