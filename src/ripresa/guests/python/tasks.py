"""The futures and tasks of the async style."""

import asyncio
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any

from ripresa.guests.python.run import ConsumingStep, Wait


class Numbered:
    """Hashes by order of creation, so that a set of these has one order in every process."""

    number: int

    def __hash__(self) -> int:
        return self.number


class Future(Numbered, asyncio.Future[Any]):
    __slots__ = ("number", "operation")

    operation: Wait  # if this is the end of one


class Task(Numbered, asyncio.Task[Any]):
    awaited = False  # something waited for it, or the program gave it a callback

    def __init__(
        self, coro: Any, *, loop: Any = None, name: str | None = None, context: Any = None
    ) -> None:
        loop = loop or asyncio.get_running_loop()
        self.number = next(loop.numbers)
        name = f"Task-{next(loop.task_numbers)}" if name is None else name
        super().__init__(coro, loop=loop, name=name, context=context)
        loop.tasks[self] = coro
        super().add_done_callback(loop.forget)

    def add_done_callback(self, fn: Any, /, *, context: Context | None = None) -> None:
        """Every way of waiting for a task comes through here."""
        self.awaited = True
        super().add_done_callback(fn, context=context)

    def title(self) -> str:
        return f"the task {self.get_name()!r}"

    def cancel(self, msg: Any = None) -> bool:
        loop: Any = self.get_loop()
        if not self.done():
            loop.note_cancel()
        return super().cancel(msg)


class Gathering(Numbered, asyncio.tasks._GatheringFuture):  # type: ignore[name-defined,misc]
    """The result of `gather`. It takes over the first error of its tasks."""

    def set_exception(self, error: BaseException, /) -> None:
        super().set_exception(error)
        if not isinstance(error, asyncio.CancelledError):  # how it reports a cancelled task
            self.get_loop().note_failure(self)


class _Public(type):
    """For a class that programs see in place of asyncio's, whose instances are all its own."""

    def __instancecheck__(cls, thing: object) -> bool:
        return issubclass(type(thing), cls)

    def __subclasscheck__(cls, other: type) -> bool:
        real = getattr(asyncio, cls.__name__) if cls in PUBLIC_CLASSES else None
        return issubclass(other, real) if real else super().__subclasscheck__(other)


def _init_future(future: Future, *, loop: Any = None) -> None:
    loop = loop or asyncio.get_running_loop()
    future.number = next(loop.numbers)
    Future.__init__(future, loop=loop)


PUBLIC_CLASSES = (
    _Public("Future", (Future,), {"__init__": _init_future, "__module__": "asyncio"}),
    _Public("Task", (Task,), {"__module__": "asyncio"}),
)


class Consumer(Coroutine[Any, Any, Any]):
    """The coroutine of a wait that takes something. Unlike others, it can be awaited anew."""

    def __init__(self, step: ConsumingStep, coro: Coroutine[Any, Any, Any]) -> None:
        self.step = step
        self.task: ConsumerTask | None = None
        self._coro = coro

    def send(self, value: Any) -> Any:
        return self._coro.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coro.throw(*error)

    def close(self) -> None:
        self._coro.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return (self.task or self._coro).__await__()


class ConsumerTask(Task):
    """Its step is withdrawn when its last waiter gives up, and requested again for the next."""

    def __init__(self, consumer: Consumer, **options: Any) -> None:
        super().__init__(consumer, **options)
        consumer.task = self
        self._step = consumer.step
        self._withdrawn = False

    def add_done_callback(self, fn: Any, /, *, context: Context | None = None) -> None:
        super().add_done_callback(fn, context=context)
        if self._withdrawn:  # not at once, since `wait_for` listens just before it cancels
            self.get_loop().call_soon(self._renew)

    def remove_done_callback(self, fn: Any, /) -> int:
        removed = super().remove_done_callback(fn)
        if not self._has_waiter() and self._step.is_pending():
            self._withdrawn = True
            self._step.drop()
        return removed

    def _has_waiter(self) -> bool:
        return len(self._callbacks or ()) > 1  # the first is the loop's own

    def _renew(self) -> None:
        if self._withdrawn and self._has_waiter() and not self.cancelling():
            self._withdrawn = False
            self._step.renew()

    def leave_with(self, combinator: asyncio.Future[Any]) -> None:
        """The latest waiter is this combinator, which would go on listening after it fails."""
        if self._has_waiter():
            listener, _ = self._callbacks[-1]
            combinator.add_done_callback(lambda _: self.remove_done_callback(listener))
