"""What the servers have in common. Each listens on loopback, and keeps its data in a folder."""

import secrets
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

BIN = Path(__file__).parents[1] / ".services" / "bin"

_PATIENCE_SECONDS = 120
# These lie below the ports that the kernel gives to outgoing connections, so no client takes one
# before its server has started, or while it is down.
_PORTS = range(12_000, 32_000)


class Service:
    program = ""  # in `BIN`

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment: dict[str, str] = {}  # that a process needs to use its stores

    @classmethod
    def missing(cls) -> str | None:
        """Why it cannot start here."""
        return None if (BIN / cls.program).exists() else f"{cls.program} needs services/install"

    def start(self) -> None:
        """Return once it takes requests. After `kill` it has the same data and ports."""
        raise NotImplementedError

    def kill(self) -> None:
        """End it at once, as a crash would."""
        raise NotImplementedError

    def new_store(self) -> str:
        """The URL of a store that is empty."""
        raise NotImplementedError

    def __enter__(self):
        with ExitStack() as on_error:
            on_error.callback(self.kill)
            self.start()
            on_error.pop_all()
        return self

    def __exit__(self, *_):
        self.kill()


def free_ports(count):
    ports = set()
    while len(ports) < count:
        port = secrets.choice(_PORTS)  # a test may have seeded `random`, alike in two processes
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def wait_until(is_ready, what):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if is_ready():
                return
        time.sleep(0.01)
    raise TimeoutError(f"{what} did not start in {_PATIENCE_SECONDS} s")
