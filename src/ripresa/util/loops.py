"""Running an event loop that is Ripresa's own, so that the app's tasks cannot stop or hold it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

# How long the tasks that are left at the end get to clean up.
_LAST_SECONDS = 1.0


def run(
    main: Coroutine[Any, Any, T],
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
) -> T:
    """Like `asyncio.run`, for a caller that handles Ctrl-C itself."""
    loop = new_loop()
    try:
        return run_until(loop, loop.create_task(main))
    finally:
        close(loop)


def run_until(loop: asyncio.AbstractEventLoop, end: asyncio.Future[T]) -> T:
    """Run the loop until `end` is done.

    When a task raises `SystemExit` or `KeyboardInterrupt`, asyncio also raises it out of the loop.
    The task keeps the error for whoever awaits it, so the loop can simply go on.
    """
    asyncio.set_event_loop(loop)
    end.add_done_callback(lambda _: loop.stop())
    has_stopped = False
    while not (has_stopped and end.done()):
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            has_stopped = True
    return end.result()


def close(loop: asyncio.AbstractEventLoop) -> None:
    """Cancel what is left and close the loop, without waiting for a stuck task or thread."""

    async def finish(tasks: set[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_LAST_SECONDS)
        await asyncio.wait([loop.create_task(loop.shutdown_asyncgens())], timeout=_LAST_SECONDS)

    try:
        run_until(loop, loop.create_task(finish(asyncio.all_tasks(loop))))
    finally:
        asyncio.set_event_loop(None)
        loop.close()
