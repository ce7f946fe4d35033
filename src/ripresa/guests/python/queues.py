"""A `queue` for programs, which never waits.

A guest has one thread, so nothing could end the wait, and all the runs of the process would hang.
"""

import queue
from collections.abc import Callable
from typing import Any

_ADVICE = "use the _nowait method or a timeout, or asyncio.Queue in `async def run(ctx)`"


def _endless(what: str) -> RuntimeError:
    return RuntimeError(f"{what} would wait for ever, since a program has one thread; {_ADVICE}")


def _get(get: Callable[[bool], Any], block: bool, timeout: float | None) -> Any:
    try:
        return get(False)
    except queue.Empty:
        if block and timeout is None:
            raise _endless("get() on an empty queue") from None
        raise


class Queue(queue.Queue[Any]):
    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return _get(super().get, block, timeout)

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            super().put(item, False)
        except queue.Full:
            if block and timeout is None:
                raise _endless("put() on a full queue") from None
            raise

    def join(self) -> None:
        if self.unfinished_tasks:
            raise _endless("join() on a queue with unfinished tasks")


class LifoQueue(Queue, queue.LifoQueue[Any]):
    pass


class PriorityQueue(Queue, queue.PriorityQueue[Any]):
    pass


class SimpleQueue(queue.SimpleQueue[Any]):
    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return _get(super().get, block, timeout)


STAND_INS = {cls.__name__: cls for cls in (Queue, LifoQueue, PriorityQueue, SimpleQueue)}
for _cls in STAND_INS.values():
    _cls.__module__ = "queue"
