"""What programs get in place of the functions and classes of asyncio that have the same names."""

import asyncio
from math import inf
from typing import Any, cast

from ripresa.guests.python.loop import Loop
from ripresa.guests.python.tasks import PUBLIC_CLASSES, ConsumerTask, Gathering, TaskGroup


def _running() -> Loop:
    return cast(Loop, asyncio.get_running_loop())


async def sleep(delay: float, result: Any = None) -> Any:
    """Sleep as a step. Unlike a timer, this raises if the step is refused or cancelled."""
    if 0 < delay < inf:
        await _running().sleep(delay)
    else:
        await asyncio.sleep(delay)
    return result


def _futures(awaitables: Any) -> list[asyncio.Future[Any]]:
    """Start the awaitables in the given order.

    asyncio would start them in the order of their addresses, or would refuse coroutines.
    """
    if asyncio.isfuture(awaitables) or asyncio.iscoroutine(awaitables):
        raise TypeError(f"expect a list of futures, not {type(awaitables).__name__}")
    return [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(awaitables)]


async def wait(fs: Any, **options: Any) -> Any:
    return await asyncio.wait(_futures(fs), **options)


def as_completed(fs: Any, *, timeout: float | None = None) -> Any:
    return asyncio.as_completed(_futures(fs), timeout=timeout)


def gather(*awaitables: Any, return_exceptions: bool = False) -> Any:
    outer: Any = asyncio.gather(*awaitables, return_exceptions=return_exceptions)
    if awaitables:
        outer.__class__ = Gathering
        outer.number = next(_running().numbers)
        for child in dict.fromkeys(outer._children):
            if isinstance(child, ConsumerTask):
                child.leave_with(outer)
    return outer


def all_tasks(loop: Loop | None = None) -> set[asyncio.Future[Any]]:
    return {task for task in (loop or _running()).tasks if not task.done()}


STAND_INS = {
    stand_in.__name__: stand_in
    for stand_in in (sleep, wait, as_completed, gather, all_tasks, TaskGroup, *PUBLIC_CLASSES)
}
