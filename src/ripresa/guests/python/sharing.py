"""Whatever exists before a guest's first run is shared by all its runs, so none may change it.

The interpreter itself refuses changes to classes and functions, whoever makes them. For modules
and other objects, lowered code asks `writable`. Containers can be changed: see `settings`.
"""

import gc
import sys
from collections.abc import Callable
from functools import total_ordering
from types import FunctionType
from typing import Any

from ripresa.guests.python.cpython import freeze, set_method

SHARED: dict[int, object] = {}  # by address

_OUR_MODULES = ("ripresa.program", "ripresa.guests.python")
# The library and the engine change these classes themselves. The counter of `HtmlDiff` is a
# setting, and the loop gives the result of `gather` another class.
_LEFT_MUTABLE = ("HtmlDiff", "_GatheringFuture", "Gathering")


def writable(target: Any) -> Any:
    """Stands before each assignment to an attribute."""
    if id(target) in SHARED:
        name = getattr(target, "__name__", f"this {type(target).__name__}")
        raise TypeError(
            f"{name} belongs to the library, which runs share, so it cannot be changed;"
            " change a subclass or a copy"
        )
    return target


def checked(change: Callable[..., None]) -> Callable[..., None]:
    """A function like `setattr`, made to refuse what is shared."""
    return lambda target, /, *args: change(writable(target), *args)


def guard_functions() -> None:
    """Decorators such as `functools.wraps` write to a function from code that is not lowered."""
    # `total_ordering` renames the library's own functions at its first use, so that is done now.
    for root in ("__lt__", "__le__", "__gt__", "__ge__"):
        total_ordering(type("Ordered", (), {root: None}))
    set_method(FunctionType, "__setattr__", _set_on_function)
    set_method(FunctionType, "__delattr__", checked(object.__delattr__))


def _set_on_function(function: FunctionType, name: str, value: object) -> None:
    # Each use of `total_ordering` gives its functions the names that they have already.
    if id(function) in SHARED and not (name == "__name__" and value == function.__name__):
        writable(function)
    object.__setattr__(function, name, value)


def share_all() -> None:
    """In a guest this sees only what is new, since its fork server has called `gc.freeze`."""
    things = gc.get_objects()
    with_attributes = {cls for cls in set(map(type, things)) if _has_attributes(cls)}
    for thing in things:
        if type(thing) in with_attributes:
            SHARED[id(thing)] = thing
            if issubclass(type(thing), type):
                _freeze_if_library(thing)


def _has_attributes(cls: type) -> bool:
    return bool(cls.__dictoffset__) or hasattr(cls, "__slots__")


def _freeze_if_library(cls: type) -> None:
    module = str(cls.__module__)
    is_library = module.partition(".")[0] in sys.stdlib_module_names
    if (is_library or module.startswith(_OUR_MODULES)) and cls.__name__ not in _LEFT_MUTABLE:
        freeze(cls)
