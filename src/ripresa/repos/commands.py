"""Running a command in a checkout, bounded in time and output, leaving no process behind."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

from ripresa.repos import checkout_git
from ripresa.repos.confinement import confine
from ripresa.repos.errors import RepoError, Stopped, Terminated
from ripresa.repos.git import require_exit_codes
from ripresa.repos.output import Capture
from ripresa.repos.sandbox import Sandbox
from ripresa.worker.stops import STOP_EXIT_CODES

MAX_OUTPUT_BYTES = 64 << 10


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None  # None if it timed out
    output: str  # if it is over the limit, only its start and its end
    errors: str  # standard error, shortened likewise; empty unless `split`
    is_shortened: bool = False  # whether `output` was over the limit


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
    progress: Callable[[object], None] | None = None,
) -> Outcome:
    """Run it in `folder`, and block until it ends. Raises `NoSandbox`, or `Stopped` if cancelled.

    With `split`, its standard error is kept apart from its output. `progress` gets both in chunks.
    """
    require_exit_codes()
    sandbox = replace(sandbox, mounts=[*sandbox.mounts, *checkout_git.mounts(folder)])
    with TemporaryFile() as given, confine(sandbox, command, folder) as confined:
        given.write(stdin)
        given.seek(0)
        with _process_group() as group:
            try:
                process = subprocess.Popen(
                    confined.command,
                    # Bubblewrap itself runs on the host, and must load nothing from the checkout.
                    cwd="/" if sandbox.enabled else folder,
                    env=confined.environment,
                    pass_fds=confined.pass_fds,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE if split else subprocess.STDOUT,
                    process_group=group,
                )
            except OSError as error:
                raise RepoError(f"cannot run {command[0]}: {error.strerror}") from None
            capture = Capture(process, max_bytes, sandbox.secrets(), progress)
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
    texts = [excerpt.data().decode(errors="replace") for excerpt in capture.excerpts]
    code, texts[-1] = confined.explain(code, texts[-1])
    output, *errors = map(sandbox.redact, texts)
    return Outcome(code, output, "".join(errors), capture.excerpts[0].dropped > 0)


@contextmanager
def _process_group() -> Iterator[int]:
    """A process group that is killed when the block ends, or when this process dies.

    Its leader is a shell that waits for a pipe to close, which happens in both cases.
    """
    watch = ["/bin/sh", "-c", "read _; kill -9 0"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, env={}, process_group=0) as leader:
        yield leader.pid
