"""The app's event loop, as a standby worker on another loop sees it.

A plain function may return a coroutine, as when a decorator wraps an async capability. That
coroutine may use clients that belong to the app's loop, so the standby has it awaited there.
"""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import Any

from msgspec import Struct

from ripresa.worker.stops import is_ctrl_c

_Outcome = tuple[Any, BaseException | None]


class BlockedTime(Struct):
    """How long an event loop has been blocked in all. The watchdog's thread adds to it."""

    seconds: float = 0.0


class AppLoop(Struct, frozen=True):
    loop: asyncio.AbstractEventLoop
    blocked: BlockedTime

    async def run(self, work: Awaitable[Any]) -> Any:
        """Await `work` there. If cancelled, this returns only once `work` has cleaned up."""
        task: asyncio.Task[_Outcome] | None = None
        ended: Future[asyncio.Task[_Outcome]] = Future()

        def begin() -> None:
            nonlocal task
            task = self.loop.create_task(_outcome_of(work))
            task.add_done_callback(ended.set_result)

        self.loop.call_soon_threadsafe(begin)
        ending = asyncio.wrap_future(ended)
        try:
            await asyncio.shield(ending)
        except asyncio.CancelledError:
            self.loop.call_soon_threadsafe(lambda: task and task.cancel())
            await asyncio.shield(ending)
            raise
        value, error = ending.result().result()
        if error is not None:
            raise error
        return value


async def _outcome_of(work: Awaitable[Any]) -> _Outcome:
    """The error is returned, because a `SystemExit` that left the task would end the app's loop."""
    try:
        return await work, None
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        return None, error
