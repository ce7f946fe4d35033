"""The host's handle on a fork server."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Protocol

from ripresa.guests.wire import REPORT, REQUEST, News
from ripresa.protocol.errors import SandboxError

_ENVIRONMENT = {"PYTHONHASHSEED": "0", "TZ": "UTC", "PYTHONUTF8": "1"}
_MAIN = Path(__file__).absolute().parent / "child" / "__main__.py"
_INSTALL_FOLDER = _MAIN.parents[3]
_EXIT_SECONDS = 5.0


class Child(Protocol):
    def forked(self, pid: int) -> None: ...

    def exited(self, code: int) -> None: ...

    def lost(self, error: SandboxError | None) -> None:
        """Its server has died or, given an error, could not make it."""


class ForkServer:
    def __init__(self, engine_module: str) -> None:
        self.alive = True
        self._ready = False
        self._children: dict[int, Child] = {}
        self._ids = count(1)
        self._reports = bytearray()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ended = asyncio.Event()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        with theirs:
            self._process = subprocess.Popen(
                # -P and -S: nothing is on its path but the standard library and what it is given.
                [sys.executable, "-P", "-S", _MAIN, str(os.getpid()), engine_module, *_path()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=_ENVIRONMENT,
                cwd="/",
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def fork(self, child: Child, pipe: int, page: int) -> int:
        """Ask for a guest, and give the id that `kill` takes."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._socket, self._read)
        guest = next(self._ids)
        with suppress(ConnectionError):  # `_read` is about to learn of the server's death
            socket.send_fds(self._socket, [REQUEST.pack(guest)], [pipe, page])
        self._children[guest] = child
        return guest

    def kill(self, guest: int) -> None:
        if guest in self._children:
            with suppress(ConnectionError):
                self._socket.sendall(REQUEST.pack(guest))

    async def close(self) -> None:
        try:
            if self.alive and self._ready:
                with suppress(OSError):  # a timeout is one too
                    self._socket.shutdown(socket.SHUT_WR)  # it kills and reaps its guests
                    await asyncio.wait_for(self._ended.wait(), _EXIT_SECONDS)
        finally:
            if self.alive:
                self._bury()

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._bury()
            return
        self._reports += data
        whole = len(self._reports) - len(self._reports) % REPORT.size
        reports, self._reports = self._reports[:whole], self._reports[whole:]
        for news, guest, number in REPORT.iter_unpack(reports):
            if news == News.READY:
                self._ready = True
            elif news == News.FORKED:
                self._children[guest].forked(number)
            elif news == News.EXITED:
                self._children.pop(guest).exited(number)
            else:
                self._children.pop(guest).lost(cannot_start(os.strerror(number)))

    def _bury(self) -> None:
        self.alive = False
        if self._loop:
            self._loop.remove_reader(self._socket)
        self._socket.close()
        with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a zombie
            os.killpg(self._process.pid, signal.SIGKILL)
        assert self._process.stderr
        with self._process.stderr as stderr:
            code = self._process.wait()
            said = stderr.read().decode(errors="replace").splitlines()
        reason = said[-1] if said else f"its fork server ended with {describe_exit(code)}"
        children, self._children = self._children, {}
        for child in children.values():
            child.lost(None if self._ready else cannot_start(reason))
        self._ended.set()


def cannot_start(reason: object) -> SandboxError:
    return SandboxError(f"a guest process could not start: {reason}")


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"


def _path() -> list[str]:
    """The host's path, less the current folder, unless Ripresa is installed there."""
    here = Path.cwd()
    folders = [Path(entry).absolute() for entry in sys.path]
    return [str(folder) for folder in folders if folder != here or folder == _INSTALL_FOLDER]
