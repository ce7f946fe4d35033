"""The same API for code without an event loop: each call is passed to a loop in another thread."""

import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from functools import wraps
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ripresa.protocol.errors import RipresaError
from ripresa.runtime.entity import Entity
from ripresa.runtime.loop_thread import LoopThread
from ripresa.runtime.run import Run
from ripresa.runtime.runtime import Runtime

P = ParamSpec("P")
T = TypeVar("T")

_Async: TypeAlias = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
_Sync: TypeAlias = Callable[Concatenate[Any, P], T]


class _Facade:
    def __init__(self, target: Any, thread: LoopThread) -> None:
        self._target = target
        self._thread = thread

    def _wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return self._thread.wait(call)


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
        return BlockingRun(wait_for_run(self, *args, **kwargs), self._thread)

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
        super().__init__(runtime, LoopThread())
        try:
            self._thread.wait(runtime.__aenter__)
        except RipresaError:  # nothing was opened, and what is open already is not ours to close
            self._thread.end()
            raise
        except BaseException:
            BlockingRuntime.close(self)
            raise

    def close(self) -> None:
        if self._thread.is_alive:
            try:
                self._thread.wait(self._target.__aexit__)
            finally:
                self._thread.end()

    def entity(self, name: str, key: str | int) -> BlockingEntity:
        return BlockingEntity(self._target.entity(name, key), self._thread)

    compile = blocking(Runtime.compile)
    check = blocking(Runtime.check)
    run = blocking(Runtime.run)
    start = _blocking_run(Runtime.start)
    get = _blocking_run(Runtime.get)
    resume = _blocking_run(Runtime.resume)
    list = blocking(Runtime.list)
    prune = blocking(Runtime.prune)
    preflight = blocking(Runtime.preflight)
    publish = blocking(Runtime.publish)
    workflows = blocking(Runtime.workflows)
    entities = blocking(Runtime.entities)
    schedule = blocking(Runtime.schedule)
    unschedule = blocking(Runtime.unschedule)
    schedules = blocking(Runtime.schedules)


class OnDemand(BlockingRuntime):
    """What `Runtime.on_demand` gives. If it fails to open, the next call tries again."""

    def __init__(self, runtime: Runtime) -> None:
        self._target = runtime
        self._opening = threading.Lock()
        self._has_opened = False

    def close(self) -> None:
        if self._has_opened:
            super().close()

    def entity(self, name: str, key: str | int) -> BlockingEntity:
        self._open()
        return super().entity(name, key)

    def _wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._open()
        return super()._wait(call)

    def _open(self) -> None:
        with self._opening:
            if not self._has_opened:
                super().__init__(self._target)
                self._has_opened = True
                # Closing needs executors, which have shut down by the time `atexit` has its turn.
                # Their own hook is set by this import, and so runs after ours.
                import_module("concurrent.futures.thread")
                threading._register_atexit(self.close)  # type: ignore[attr-defined]
