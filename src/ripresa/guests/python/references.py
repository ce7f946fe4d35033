"""A `weakref` for programs, whose references keep their objects alive.

An object in a cycle dies when the garbage collector runs, which is at other moments on replay. If
none dies, a run cannot tell.
"""

from collections import UserDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Target = TypeVar("_Target")


class ReferenceType(Generic[_Target]):
    __slots__ = ("_target",)

    def __init__(self, target: _Target, callback: Callable[[Any], object] | None = None) -> None:
        self._target = target

    def __call__(self) -> _Target:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReferenceType) and (self._target,) == (other._target,)

    def __hash__(self) -> int:
        return hash(self._target)

    def __deepcopy__(self, _: object) -> Any:
        return self


class WeakKeyDictionary(UserDict[Any, Any]):
    pass


class WeakValueDictionary(UserDict[Any, Any]):
    pass


class WeakSet(set[Any]):
    pass


_CLASSES = (ReferenceType, WeakKeyDictionary, WeakValueDictionary, WeakSet)
for _cls in _CLASSES:
    _cls.__module__ = "weakref"

STAND_INS = {cls.__name__: cls for cls in _CLASSES} | {
    "WeakMethod": ReferenceType,
    "ref": ReferenceType,
    "proxy": lambda target, callback=None: target,
}
