"""The terminal at which a person talks to the debuggers of guests, one at a time."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

from ripresa.util.escaping import visible

_INPUT, _OUTPUT = 0, 2  # Stdout is kept for a command's result.


def show(text: str) -> None:
    unsent = "\n".join(map(visible, text.split("\n"))).encode()
    with suppress(BrokenPipeError):
        while unsent:
            unsent = unsent[os.write(_OUTPUT, unsent) :]


def read_line() -> str:
    """Read a line, or "" at the end of the input.

    This avoids `sys.stdin`, whose lock a waiting thread would still hold when Python exits.
    """
    line = b""
    with suppress(OSError):  # A process may have no input at all.
        while not line.endswith(b"\n") and (byte := os.read(_INPUT, 1)):
            line += byte
    return line.decode(errors="replace")


def breakpoints_are_on() -> bool:
    return os.environ.get("PYTHONBREAKPOINT") != "0"


class Terminal:
    def __init__(self, uncaptured: Callable[[], AbstractContextManager[None]] = nullcontext):
        """`uncaptured` gives the standard streams back for a while, if something captures them."""
        self.has_quit = False  # After `quit`, or the end of the input, nothing stops again.
        self._uncaptured = uncaptured
        self._turn = asyncio.Lock()

    @property
    def is_taken(self) -> bool:
        return self._turn.locked()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with self._turn:
            with self._uncaptured():
                yield

    async def ask(self, prompt: str) -> str:
        show(prompt)
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()
        # An executor's thread would keep the process from exiting until a line came.
        threading.Thread(target=lambda: line.set_result(read_line()), daemon=True).start()
        return await asyncio.wrap_future(line)
