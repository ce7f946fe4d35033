"""Handling Ctrl-C and SIGTERM: the first stops gracefully, and a second stops at once."""

import os
import signal
from typing import TYPE_CHECKING, Annotated, Self

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option

if TYPE_CHECKING:
    from ripresa import Client

TICK_SECONDS = 0.1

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

    def __enter__(self) -> Self:
        # The event loop's own handlers would not run while a capability blocks the loop.
        self._handlers = {each: signal.signal(each, self._on_signal) for each in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def announce(self) -> None:
        notice = "stopping: running steps get a moment to finish (Ctrl-C again to stop now)"
        self._invocation.err.write([[(notice, "yellow")]])

    def _on_signal(self, number: int, _: object) -> None:
        if not self.signal:
            self.signal = number
            # The runtime is told at once. The same signal may have killed the subprocesses of
            # running steps, and those must count as interrupted and not as failed.
            if self._runtime is not None:
                self._runtime.drain()
            return
        try:
            is_remote = self._invocation.is_remote
            message = "stopped at once" + ("" if is_remote else "; running steps were cut off")
            self._invocation.complain("Interrupted", message, self.advice)
        finally:
            os._exit(exits.of_signal(number))
