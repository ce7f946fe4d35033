"""Running `git`, so that no config, hook or variable around it can steer it or make it prompt."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from ripresa.protocol import values
from ripresa.repos.errors import GitError, RepoError, TooLarge
from ripresa.util.environment import without_keys

TIMEOUT_SECONDS = 600
MAX_BYTES = 256 << 20

Config = Iterable[tuple[str, str]]

_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "protocol.ext.allow": "never",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
# Only the settings for connecting and authenticating to a server are taken from the user's setup.
_ACCESS_VARIABLES = ("GIT_SSH", "GIT_SSL_", "GIT_EXEC_PATH")
_ACCESS_CONFIG = r"^(credential\.|http\.|url\.|ssh\.|core\.sshcommand$|safe\.directory$)"
_CHECKOUT_CONFIG = (
    r"^(core\.(autocrlf|eol|symlinks|attributesfile)$|filter\."
    r"|lfs\.(storage$|fetch(in|ex)clude$|extension\.))"
)


@dataclass(frozen=True)
class Output:
    code: int
    data: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a command that was given `-z`, split at its NUL bytes."""
        return os.fsdecode(self.data).split("\0")[:-1]


def git(
    *arguments: str,
    cwd: Path,
    stdin: bytes = b"",
    config: Config = (),
    variables: Mapping[str, str] | None = None,
    accept: Collection[int] | None = (0,),
) -> Output:
    """Raises `GitError` unless the exit code is in `accept`; None accepts any."""
    environment = {
        name: value
        for name, value in without_keys().items()
        if not name.startswith("GIT_") or name.startswith(_ACCESS_VARIABLES)
    }
    # Settings go in the environment, since anyone can read a command line, and a URL may hold a
    # password.
    settings = [*_CONFIG.items(), *config]
    for index, (key, value) in enumerate(settings):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    environment |= {"GIT_CONFIG_COUNT": str(len(settings)), **_VARIABLES, **(variables or {})}
    output = _run(arguments, cwd, stdin, environment)
    if accept is not None and output.code not in accept:
        raise GitError(f"git {arguments[0]} failed: {output.stderr}")
    return output


def access_config() -> list[tuple[str, str]]:
    """The user's and the system's settings for credentials, proxies and trusted folders."""
    return _users_config(_ACCESS_CONFIG, os.devnull)


def checkout_config(tree: Path) -> dict[str, str]:
    """How the user's own git writes the files of a work tree."""
    return dict(_users_config(_CHECKOUT_CONFIG, str(tree / ".git")))


def require_exit_codes() -> None:
    """Where SIGCHLD is ignored the kernel drops exit codes, and Python reports each one as 0."""
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise RepoError(
            "this process ignores SIGCHLD, so a command that failed would seem to have passed;"
            " restore it with signal.signal(signal.SIGCHLD, signal.SIG_DFL)"
        )


def _users_config(keys: str, git_dir: str) -> list[tuple[str, str]]:
    environment = {**without_keys(), "GIT_DIR": git_dir}
    found = _run(("config", "-z", "--get-regexp", keys), Path("/"), b"", environment)
    pairs = (field.partition("\n") for field in found.fields)
    return [(key, value if has_value else "true") for key, has_value, value in pairs]


def without_secrets(text: str) -> str:
    """Drop the user, the password and the query from each URL."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"://\S*@", "://", text))


def _run(
    arguments: tuple[str, ...], cwd: Path, stdin: bytes, environment: Mapping[str, str]
) -> Output:
    require_exit_codes()
    # Git often runs in a folder with an agent's files, where a relative entry of PATH would find a
    # program that the agent wrote.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(environment)))
    # Git gets files in place of pipes, and a session of its own. So it has no terminal to prompt
    # on, and it finishes a write cleanly even if this process dies.
    with TemporaryFile() as given, TemporaryFile() as out, TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=cwd,
                env={**environment, "PATH": path},
                stdin=given,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise GitError(f"cannot run git, which repos need: {error}") from None
        _wait(process, arguments[0])
        if out.tell() > MAX_BYTES:
            raise TooLarge(f"git {arguments[0]} gave more than {MAX_BYTES >> 20} MiB")
        out.seek(0)
        errors.seek(0)
        stderr = without_secrets(errors.read(1 << 16).decode(errors="replace")).strip()
        return Output(process.returncode, out.read(), values.printable(stderr))


def _wait(process: subprocess.Popen[bytes], command: str) -> None:
    # A thread keeps the timeout, because `wait(timeout)` polls, which can double the time of a
    # short command.
    ended, timed_out = threading.Event(), threading.Event()

    def watch() -> None:
        # SIGTERM comes first, since it lets git remove its lock files.
        for patience, stop in ((TIMEOUT_SECONDS, signal.SIGTERM), (5, signal.SIGKILL)):
            if ended.wait(patience):
                return
            timed_out.set()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, stop)

    threading.Thread(target=watch, daemon=True).start()
    process.wait()
    ended.set()
    if timed_out.is_set():
        raise GitError(f"git {command} took longer than {TIMEOUT_SECONDS} s")
