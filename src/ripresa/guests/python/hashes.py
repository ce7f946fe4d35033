"""Takes addresses out of some built-in hashes, so that sets have one order in every process.

These types cannot be changed from Python, so their hash slots are rewritten in memory.
"""

import ctypes
import gc
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from ripresa.protocol.python import GUARD

_NONE_HASH = 0xFCA86420  # what CPython uses from 3.12 on
_TP_HASH = 59  # Py_tp_hash in typeslots.h
_method_hash: Any = MethodType.__hash__


def make_stable() -> None:
    _replace_hash(FunctionType, _of_function)
    _replace_hash(MethodType, _of_method)
    if sys.version_info < (3, 12):
        _replace_hash(type(None), _NONE_HASH.__index__)
        _rehash_tables()


def _of_function(function: Any) -> int:
    """Only a program's own functions change, since the library's are in tables already."""
    guard = function.__builtins__.get(GUARD)
    return hash(guard.number(function)) if guard else object.__hash__(function)


def _of_method(method: Any) -> int:
    function = method.__func__
    guard = getattr(function, "__builtins__", {}).get(GUARD)
    return hash((guard.number(method.__self__), function) if guard else _method_hash(method))


def _words(thing: object, count: int) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * count).from_address(id(thing))


def _replace_hash(cls: type, method: Callable[..., int]) -> None:
    """Give `cls` the slot of a class that defines `__hash__`, which calls that method."""
    model = type("Model", (), {"__hash__": method})
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    slot = get_slot(("PyType_GetSlot", ctypes.pythonapi))(model, _TP_HASH)
    words = list(_words(model, type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)))
    (names,) = gc.get_referents(vars(cls))
    names["__hash__"] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
    _words(cls, len(words))[words.index(slot)] = slot


def _rehash_tables() -> None:
    """Mend the dicts and sets that hold a key under its former hash."""
    tracked = gc.get_objects()
    found = (*tracked, *gc.get_referents(*tracked))  # a dict of plain values is not tracked
    tables = {id(thing): thing for thing in found if type(thing) in (dict, set, frozenset)}
    for table in tables.values():
        if all(map(table.__contains__, table)):
            continue
        contents = list(table.items() if type(table) is dict else table)
        header = _words(table, 2)  # the count of references, and the type
        kind = header[1]
        if type(table) is frozenset:
            header[1] = id(set)  # they have one layout
        table.clear()
        table.update(contents)
        header[1] = kind
