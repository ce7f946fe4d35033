"""The host's handle on a fork server, the process from which one language's guests are forked.

Forking a process that has already imported its engine is much quicker than starting Python. The
host cannot fork itself, since it has threads and secrets. The server's own code is in
`child.server`.
"""

import asyncio
import os
import socket
from contextlib import ExitStack, suppress
from itertools import count
from typing import Protocol

from ripresa.guests.launch import end, launch
from ripresa.guests.wire import REPORT, REQUEST, ReportKind
from ripresa.protocol.errors import SandboxError

_EXIT_SECONDS = 5.0


class Child(Protocol):
    """What the fork server reports to, about one guest."""

    def forked(self, pid: int) -> None: ...

    def exited(self, code: int) -> None: ...

    def lost(self, error: SandboxError | None) -> None:
        """The fork server has died or, if there is an error, could not start this guest."""


class ForkServer:
    def __init__(self, engine_module: str, packages: tuple[str, ...] = ()) -> None:
        self.alive = True
        self._ready = False
        self._children: dict[int, Child] = {}
        # This holds a copy of each guest's socket until the server has answered the request.
        self._in_flight: dict[int, ExitStack] = {}
        self._ids = count(1)
        self._reports = bytearray()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ended = asyncio.Event()
        self._process, self._socket = launch(engine_module, packages)

    @property
    def has_guests(self) -> bool:
        return bool(self._children)

    def fork(self, child: Child, pipe: int, page: int) -> int:
        """Ask for a guest, and give the id that `kill` takes."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._socket, self._read)
        guest = next(self._ids)
        with ExitStack() as held:
            # macOS may close a socket that is in transit when its sender closes it, so we keep a
            # copy open until the server has answered.
            held.callback(os.close, os.dup(pipe))
            # If the server has died, `_read` will find that out and tell the child.
            with suppress(ConnectionError):
                socket.send_fds(self._socket, [REQUEST.pack(guest)], [pipe, page])
            self._in_flight[guest] = held.pop_all()
        self._children[guest] = child
        return guest

    def kill(self, guest: int) -> None:
        if guest in self._children:
            with suppress(ConnectionError):
                self._socket.sendall(REQUEST.pack(guest))

    async def close(self) -> None:
        try:
            if self.alive and self._ready:
                with suppress(OSError):  # TimeoutError is an OSError too.
                    # At the end of its input, the server kills and reaps its guests, and exits.
                    self._socket.shutdown(socket.SHUT_WR)
                    await asyncio.wait_for(self._ended.wait(), _EXIT_SECONDS)
        finally:
            if self.alive:
                self.shut_down()

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self.shut_down()
            return
        self._reports += data
        whole = len(self._reports) - len(self._reports) % REPORT.size
        reports, self._reports = self._reports[:whole], self._reports[whole:]
        for kind, guest, number in REPORT.iter_unpack(reports):
            if held := self._in_flight.pop(guest, None):
                held.close()
            if kind == ReportKind.READY:
                self._ready = True
            elif kind == ReportKind.FORKED:
                self._children[guest].forked(number)
            elif kind == ReportKind.EXITED:
                self._children.pop(guest).exited(number)
            else:
                self._children.pop(guest).lost(cannot_start(os.strerror(number)))

    def shut_down(self) -> None:
        """End the server if it still runs, and tell each of its guests that it is gone."""
        self.alive = False
        if self._loop:
            self._loop.remove_reader(self._socket)
        self._socket.close()
        while self._in_flight:
            self._in_flight.popitem()[1].close()
        reason = end(self._process)
        children, self._children = self._children, {}
        for child in children.values():
            child.lost(None if self._ready else cannot_start(reason))
        self._ended.set()


def cannot_start(reason: object) -> SandboxError:
    return SandboxError(f"a guest process could not start: {reason}")
