"""How an async method becomes a blocking one that has the same signature and docstring."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from ripresa.client.loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound="Facade")

_Async: TypeAlias = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
_Sync: TypeAlias = Callable[Concatenate[Any, P], T]


class Facade:
    """Stands in front of a client or a handle, and passes each call to its loop's thread."""

    def __init__(self, target: Any, thread: LoopThread) -> None:
        self._target = target
        self._thread = thread

    def _wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return self._thread.wait(call)


def blocking(method: _Async[P, T]) -> _Sync[P, T]:
    @wraps(method)
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # It is looked up by name, so that a subclass of the client can override it.
        bound: Callable[..., Coroutine[Any, Any, T]] = getattr(self._target, method.__name__)
        return self._wait(lambda: bound(*args, **kwargs))

    return call


def blocking_handle(method: _Async[P, Any], facade: type[F] | None = None) -> _Sync[P, F]:
    """For a method that gives a handle, whose own methods must block too.

    With no `facade`, the handle is of the class that has the method.
    """
    wait_for_handle = blocking(method)

    @wraps(method)
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> F:
        kind = facade or cast(type[F], type(self))
        return kind(wait_for_handle(self, *args, **kwargs), self._thread)

    return call
