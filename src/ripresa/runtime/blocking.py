"""The same API for code without an event loop: each call is passed to a loop in another thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ripresa.protocol.errors import RipresaError
from ripresa.runtime.entity import Entity
from ripresa.runtime.run import Run
from ripresa.runtime.runtime import Runtime

P = ParamSpec("P")
T = TypeVar("T")

_Async: TypeAlias = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
_Sync: TypeAlias = Callable[Concatenate[Any, P], T]


class _Facade:
    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._loop = loop

    def _wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._loop.is_closed():
            raise RipresaError("the runtime is closed")
        if asyncio._get_running_loop() is self._loop:
            raise RipresaError("an async capability cannot make blocking calls to its own runtime")
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


def blocking(method: _Async[P, T]) -> _Sync[P, T]:
    """With the method's types, but found by its name, so a server's client can be the target."""

    @wraps(method)
    def call(self: _Facade, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound: Callable[..., Coroutine[Any, Any, T]] = getattr(self._target, method.__name__)
        return self._wait(lambda: bound(*args, **kwargs))

    return call


def _blocking_run(method: _Async[P, Run]) -> _Sync[P, "BlockingRun"]:
    wait_for_run = blocking(method)

    @wraps(method)
    def call(self: _Facade, /, *args: P.args, **kwargs: P.kwargs) -> BlockingRun:
        return BlockingRun(wait_for_run(self, *args, **kwargs), self._loop)

    return call


class BlockingRun(_Facade):
    """`Run`, blocking."""

    @property
    def id(self) -> str:
        return str(self._target.id)

    result = blocking(Run.result)
    wait = blocking(Run.wait)
    info = blocking(Run.info)
    report = blocking(Run.report)
    drive = blocking(Run.drive)
    source = blocking(Run.source)
    signal = blocking(Run.signal)
    ask = blocking(Run.ask)
    approve = blocking(Run.approve)
    reject = blocking(Run.reject)
    cancel = blocking(Run.cancel)
    retry = blocking(Run.retry)
    replay = blocking(Run.replay)
    upgrade = blocking(Run.upgrade)


class BlockingEntity(_Facade):
    """`Entity`, blocking."""

    call = blocking(Entity.call)
    signal = blocking(Entity.signal)
    state = blocking(Entity.state)
    info = blocking(Entity.info)


class BlockingRuntime(_Facade):
    """What `with Runtime(...)` gives. Any number of threads may use it at once."""

    def __init__(self, runtime: AbstractAsyncContextManager[object]) -> None:
        super().__init__(runtime, asyncio.new_event_loop())
        self._closed = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="ripresa", daemon=True)
        self._thread.start()
        try:
            self._wait(runtime.__aenter__)
        except RipresaError:  # nothing was opened, and what is open already is not ours to close
            self._end_loop()
            raise
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if not self._loop.is_closed():
            try:
                self._wait(self._target.__aexit__)
            finally:
                self._end_loop()

    def _end_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())

    def entity(self, name: str, key: str | int) -> BlockingEntity:
        return BlockingEntity(self._target.entity(name, key), self._loop)

    compile = blocking(Runtime.compile)
    check = blocking(Runtime.check)
    run = blocking(Runtime.run)
    start = _blocking_run(Runtime.start)
    get = _blocking_run(Runtime.get)
    resume = _blocking_run(Runtime.resume)
    list = blocking(Runtime.list)
    prune = blocking(Runtime.prune)
    publish = blocking(Runtime.publish)
    workflows = blocking(Runtime.workflows)
    entities = blocking(Runtime.entities)
    schedule = blocking(Runtime.schedule)
    unschedule = blocking(Runtime.unschedule)
    schedules = blocking(Runtime.schedules)
