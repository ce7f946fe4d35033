"""Opening and closing a client for code that has no event loop, by running one in a thread."""

import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Any, TypeVar

from ripresa.client.blocking_methods import BlockingEntity, BlockingMethods
from ripresa.client.loop_thread import LoopThread
from ripresa.client.typed import E
from ripresa.protocol.errors import Refused, RipresaError

T = TypeVar("T")


class BlockingClient(BlockingMethods):
    """What `with` gives for a `Client`. Any number of threads may use it at once."""

    def __init__(self, client: AbstractAsyncContextManager[object]) -> None:
        super().__init__(client, LoopThread())
        try:
            self._thread.wait(client.__aenter__)
        except RipresaError:
            # Nothing was opened. If the client was open already, it is not ours to close.
            self._thread.end()
            raise
        except BaseException:
            BlockingClient.close(self)
            raise

    def close(self) -> None:
        if self._thread.is_alive:
            try:
                self._thread.wait(self._target.__aexit__)
            finally:
                self._thread.end()

    def entity(self, name: str | type[E], key: str | int) -> BlockingEntity[E]:
        return BlockingEntity(self._target.entity(name, key), self._thread)

    def encrypt(self, report: Callable[[str], None] = lambda _: None) -> str:
        """The blocking form of `Runtime.encrypt`."""
        if not hasattr(self._target, "encrypt"):
            raise Refused("`encrypt` works on a store, not through a server")
        key_id: str = self._wait(lambda: self._target.encrypt(report))
        return key_id


BlockingRuntime = BlockingClient


class OnDemand(BlockingClient):
    """What `Client.on_demand` gives. If it fails to open, the next call tries again."""

    def __init__(self, client: AbstractAsyncContextManager[object]) -> None:
        self._target = client
        self._opening = threading.Lock()
        self._has_opened = False

    def close(self) -> None:
        if self._has_opened:
            super().close()

    def entity(self, name: str | type[E], key: str | int) -> BlockingEntity[E]:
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
                # Closing needs thread pools, and those have shut down before `atexit` hooks run.
                # So this uses the earlier kind of hook that the pools use themselves. Such hooks
                # run last to first, and the import registers theirs before ours.
                import_module("concurrent.futures.thread")
                threading._register_atexit(self.close)  # type: ignore[attr-defined]
