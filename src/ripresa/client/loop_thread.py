"""An event loop in a thread of its own, for callers that have none."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ripresa.protocol.errors import RipresaError
from ripresa.util import loops

T = TypeVar("T")

FORKED = (
    "the runtime was opened before this process forked, and did not come along:"
    " make no call on it before the fork, or make those in a `with` block that ends"
)


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._process = os.getpid()
        # It is not a task, since a caller that cancels every task would then end the loop.
        self._end: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="ripresa", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """False once the loop has closed, and also after a fork, which copies no threads."""
        return self._process == os.getpid() and not self._loop.is_closed()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._loop.is_closed():
            raise RipresaError("the runtime is closed")
        if self._process != os.getpid():
            raise RipresaError(FORKED)
        if self.is_current:
            raise RipresaError("an async capability cannot make blocking calls to its own runtime")
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # This stops the call if the wait was interrupted, as by Ctrl-C.

    def end(self) -> None:
        self._loop.call_soon_threadsafe(self._end.set_result, None)
        self._thread.join()

    def _serve(self) -> None:
        try:
            loops.run_until(self._loop, self._end)
        finally:
            loops.close(self._loop)
