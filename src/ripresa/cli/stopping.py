"""Handling Ctrl-C and SIGTERM: the first stops gracefully, and a second stops at once."""

import os
import signal
import threading
import time
from typing import TYPE_CHECKING, Annotated, Self

from ripresa.cli import exits, lingering
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.util import forks

if TYPE_CHECKING:
    from ripresa import Client, Runtime

TICK_SECONDS = 0.1

# How long a stop may take beyond the grace: while the event loop is blocked, and in any case.
_BLOCKED_SECONDS = 2.0
_CLOSING_SECONDS = 30.0

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Grace = Annotated[str, Option("TIME", "How long running steps get to finish when it stops.")]


class Stop:
    """While it is entered, a first signal drains the runtime, and a second ends the process."""

    def __init__(self, invocation: Invocation, client: "Client | None" = None) -> None:
        from ripresa import Runtime

        self._runtime = client if isinstance(client, Runtime) else None
        self.signal = 0
        self.advice = ""  # This is printed after a second signal.
        self._invocation = invocation
        self._signalled = threading.Event()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        # The event loop's own handlers would not run while a capability blocks the loop.
        self._handlers = {each: signal.signal(each, self._on_signal) for each in _SIGNALS}
        forks.private_handlers.append(self._on_signal)
        if self._runtime is not None:
            threading.Thread(
                None, self._bound, "ripresa-stop", [self._runtime], daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        forks.private_handlers.remove(self._on_signal)
        self._ended.set()
        self._signalled.set()

    def announce(self) -> None:
        notice = "stopping: running steps get a moment to finish (Ctrl-C again to stop now)"
        self._invocation.err.write([[(notice, "yellow")]])

    def _on_signal(self, number: int, _: object) -> None:
        if not self.signal:
            self.signal = number
            lingering.was_told_to_stop = True
            self._signalled.set()
            # The runtime is told at once. The same signal may have killed the subprocesses of
            # running steps, and those must count as interrupted and not as failed.
            if self._runtime is not None:
                self._runtime.drain()
            return
        self._exit(number, "stopped at once")

    def _bound(self, runtime: "Runtime") -> None:
        """End the process if a stop outlasts its grace, as it would behind a blocked event loop."""
        self._signalled.wait()
        self._ended.wait(runtime.grace_seconds)
        deadline = time.monotonic() + _CLOSING_SECONDS
        while not self._ended.wait(TICK_SECONDS):
            if runtime.blocked_seconds > _BLOCKED_SECONDS:
                self._exit(self.signal, "the event loop is blocked")
            if time.monotonic() > deadline:
                self._exit(self.signal, "could not stop in time")

    def _exit(self, number: int, message: str) -> None:
        try:
            if self._runtime is not None and self._runtime.has_running_steps:
                message += "; running steps were cut off"
            self._invocation.complain("Interrupted", message, self.advice)
        finally:
            os._exit(exits.of_signal(number))
