"""The host's side of one command in the sandbox: its proxy, and the watch on its bounds."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ripresa.repos import launcher
from ripresa.repos.errors import NoSandbox, RepoError
from ripresa.repos.hosts import Hosts, Target, address_of
from ripresa.repos.proxy import Proxy
from ripresa.repos.redirects import importing_from
from ripresa.repos.sandbox import Mount, Sandbox
from ripresa.repos.usage import Usage

_WATCH_SECONDS = 0.05
# Looking at hundreds of processes is slow, and may take only this share of a core.
_WATCHING_SHARE = 0.05
_LONGEST_PAUSE_SECONDS = 0.5
_DYING_SECONDS = 120
_MOST_DESCRIPTORS = 253  # in one message, on Linux
_LAUNCHER = "/run/launcher.py"
_KILLED = 128 + signal.SIGKILL


class Confined:
    """How to start the command, and what the sandbox has to say about it."""

    def __init__(self, command: Sequence[str], environment: dict[str, str]) -> None:
        self.command = command
        self.environment = environment
        self.pass_fds: Sequence[int] = ()
        # Set once it has passed a bound, or cannot be watched. The caller must then kill it.
        self.exceeded: str | None = None
        self.refusals: Sequence[str] = ()

    def explain(self, code: int | None, text: str) -> tuple[int | None, str]:
        """Its exit code and its errors, with the sandbox's reasons. Call it after the block."""
        if self.exceeded:
            opening = "\n" if text and not text.endswith("\n") else ""
            return _KILLED, f"{text}{opening}[sandbox: {self.exceeded}]\n"
        if code != 0 and self.refusals:
            # They join the last line, which is the one that an error quotes.
            return code, f"{text.rstrip()} [sandbox: {'; '.join(self.refusals)}]\n".lstrip(" ")
        return code, text


@contextmanager
def confine(sandbox: Sandbox, command: Sequence[str], folder: Path) -> Iterator[Confined]:
    """Start the command inside this block, and see it dead before leaving. Raises `NoSandbox`."""
    with importing_from(folder, sandbox) as redirected, _confine(redirected, command, folder) as it:
        yield it


@contextmanager
def _confine(sandbox: Sandbox, command: Sequence[str], folder: Path) -> Iterator[Confined]:
    network = sandbox.network
    hosts = Hosts(network) if network and network is not True else None
    if not sandbox.enabled:
        if hosts is not None:
            raise NoSandbox("only the sandbox can hold `network` to a list, and `sandbox` is false")
        with TemporaryDirectory(dir=folder.parent) as home:
            yield Confined(command, sandbox.environment(home))
        return
    sandbox = replace(sandbox, mounts=[Mount(Path(launcher.__file__), _LAUNCHER), *sandbox.mounts])
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor(2, "ripresa-sandbox") as threads:
        environment = sandbox.environment("/tmp")
        launch = _launch(sandbox, hosts, theirs.fileno(), environment)
        confined = Confined(sandbox.wrap([*launch, *command], folder), environment)
        confined.pass_fds = [theirs.fileno()]
        watch = _Watch(sandbox, folder, hosts, confined)
        attending = threads.submit(watch.attend, ours, threads)
        try:
            yield confined
        finally:
            watch.ended.set()
            ours.shutdown(socket.SHUT_RD)
            attending.result()


def _launch(
    sandbox: Sandbox, hosts: Hosts | None, channel: int, environment: dict[str, str]
) -> list[str]:
    """The launcher's command line. It adds to the environment what the host's Python needs."""
    lent = "LD_LIBRARY_PATH"
    if lent in os.environ and lent not in environment:
        # An empty or relative entry would load libraries from the checkout.
        environment[lent] = ":".join(filter(os.path.isabs, os.environ[lent].split(":")))
    else:
        lent = ""
    ports = " ".join(f"{t.host}/{t.port}" for t in hosts.on_loopback()) if hosts else "closed"
    # The kernel's limit is above ours, so that the watch sees ours passed, and can name it.
    tasks = 2 * sandbox.bounds.max_processes + 1
    python = os.path.realpath(sys.executable)
    return [python, "-I", "-S", _LAUNCHER, str(channel), str(tasks), ports, lent]


class _Watch:
    def __init__(
        self, sandbox: Sandbox, folder: Path, hosts: Hosts | None, confined: Confined
    ) -> None:
        self.ended = threading.Event()
        self._bounds = sandbox.bounds
        self._folders = [folder, *(mount.source for mount in sandbox.mounts if mount.writable)]
        self._hosts = hosts
        self._confined = confined

    def attend(self, channel: socket.socket, threads: ThreadPoolExecutor) -> None:
        """Take what the launcher sends, and serve and watch the command until it has ended."""
        with self._failing_closed(), ExitStack() as stack:
            sent, received, _, _ = socket.recv_fds(channel, 1, _MOST_DESCRIPTORS)
            if not sent:  # it never started
                return
            for descriptor in received:
                os.set_inheritable(descriptor, False)
                stack.callback(os.close, descriptor)
            proc, *in_memory = received[: len(launcher.WATCHED)]
            if self._hosts is not None:
                self._serve(Proxy(self._hosts), received[len(launcher.WATCHED) :], stack)
            usage = Usage(self._bounds, proc, in_memory, self._folders)
            # A walk of the disk can be slow, and must not hold up the watch on memory.
            stack.callback(threads.submit(self._poll, usage.disk).result)
            self._poll(usage.memory_or_processes)
            self._wait_until_empty(usage)
            # What it leaves behind counts too, however quick it was.
            self._poll(lambda: usage.disk(walk=True) or usage.memory_or_processes())

    def _wait_until_empty(self, usage: Usage) -> None:
        """Bubblewrap ends before its processes do.

        One that is left could swap a file for a symlink while the host reads the checkout.
        """
        self.ended.wait()
        deadline = time.monotonic() + _DYING_SECONDS
        while usage.pids():
            if time.monotonic() > deadline:
                raise RepoError("a process in the sandbox does not end, although it was killed")
            time.sleep(0.002)

    def _serve(self, proxy: Proxy, descriptors: Sequence[int], stack: ExitStack) -> None:
        *forwarded, main = (
            stack.enter_context(socket.socket(fileno=os.dup(d))) for d in descriptors
        )
        listeners: dict[socket.socket, Target | None] = {main: None}
        for listener in forwarded:
            address, port, *_ = listener.getsockname()
            listeners[listener] = Target(address_of(address), port)
        self._confined.refusals = proxy.problems
        stack.enter_context(proxy.serving(listeners))

    def _poll(self, look: Callable[[], str | None]) -> None:
        """Look at least once, unless a bound is passed already, and go on until the end."""
        with self._failing_closed():
            while not self._confined.exceeded:
                began = time.thread_time()
                if passed := look():
                    self._confined.exceeded = self._bounds.passed(passed)
                    return
                pause = (time.thread_time() - began) / _WATCHING_SHARE
                if self.ended.wait(min(max(pause, _WATCH_SECONDS), _LONGEST_PAUSE_SECONDS)):
                    return

    @contextmanager
    def _failing_closed(self) -> Iterator[None]:
        """A command that cannot be watched is stopped, and the error reaches the caller."""
        try:
            yield
        except BaseException:
            self._confined.exceeded = "it could not be watched"
            raise
