"""Running a command in a checkout, bounded in time and output, leaving no process behind."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from ripresa.repos.confinement import confine
from ripresa.repos.errors import RepoError, Stopped, Terminated
from ripresa.repos.git import require_exit_codes
from ripresa.repos.sandbox import Sandbox
from ripresa.worker.stops import STOP_EXIT_CODES

MAX_OUTPUT_BYTES = 64 << 10
_POLL_SECONDS = 0.02
_DRAIN_SECONDS = 2.0


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None  # None if it timed out
    output: str  # if it is over the limit, only its start and its end
    errors: str  # standard error, shortened likewise; empty unless `split`


def run(
    command: Sequence[str],
    folder: Path,
    sandbox: Sandbox,
    *,
    timeout: float,
    cancellation: threading.Event | None = None,
    stdin: bytes = b"",
    split: bool = False,
    max_bytes: int = MAX_OUTPUT_BYTES,
) -> Outcome:
    """Run it in `folder`, and block until it ends. Raises `NoSandbox`, or `Stopped` if cancelled.

    With `split`, its standard error is kept apart from its output.
    """
    require_exit_codes()
    with TemporaryFile() as given, confine(sandbox, command, folder) as confined:
        given.write(stdin)
        given.seek(0)
        with _process_group() as group:
            try:
                process = subprocess.Popen(
                    confined.command,
                    cwd=folder,
                    env=confined.environment,
                    pass_fds=confined.pass_fds,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE if split else subprocess.STDOUT,
                    process_group=group,
                )
            except OSError as error:
                raise RepoError(f"cannot run {command[0]}: {error.strerror}") from None
            capture = _Capture(process, max_bytes)
            deadline = time.monotonic() + timeout
            while (code := process.poll()) is None and time.monotonic() < deadline:
                if confined.exceeded or (cancellation is not None and cancellation.is_set()):
                    break
                capture.read()
        with process:
            process.kill()
            capture.drain()
    if cancellation is not None and cancellation.is_set():
        raise Stopped("the command was cancelled")
    # Being told to stop says nothing about the commit, so it is not a failed check.
    if code in STOP_EXIT_CODES:
        raise Terminated(code)
    texts = [excerpt.text() for excerpt in capture.excerpts.values()]
    code, texts[-1] = confined.explain(code, texts[-1])
    output, *errors = map(sandbox.redact, texts)
    return Outcome(code, output, "".join(errors))


@contextmanager
def _process_group() -> Iterator[int]:
    """A process group that is killed when the block ends, or when this process dies.

    Its leader is a shell that waits for a pipe to close, which happens in both cases.
    """
    watch = ["/bin/sh", "-c", "read _; kill -9 0"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, env={}, process_group=0) as leader:
        yield leader.pid


class _Excerpt:
    """The start and the end of a stream, within a limit on their total size."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head = max_bytes // 4  # the end says more about a failure
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - self._max_bytes) > 0:
            del self._kept[self._head : self._head + excess]
            self._dropped += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._head] + gap + self._kept[self._head :]).decode(errors="replace")


class _Capture:
    def __init__(self, process: subprocess.Popen[bytes], max_bytes: int) -> None:
        pipes = [pipe.fileno() for pipe in (process.stdout, process.stderr) if pipe]
        self.excerpts = {pipe: _Excerpt(max_bytes) for pipe in pipes}
        self._open = len(pipes)
        self._poll = select.poll()
        for pipe in pipes:
            self._poll.register(pipe, select.POLLIN)

    def read(self) -> None:
        for pipe, _ in self._poll.poll(_POLL_SECONDS * 1000):
            if data := os.read(pipe, 1 << 16):
                self.excerpts[pipe].add(data)
            else:
                self._poll.unregister(pipe)
                self._open -= 1

    def drain(self) -> None:
        """Read the remaining output. The pipes close once every process that has them has died."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._open and time.monotonic() < deadline:
            self.read()
