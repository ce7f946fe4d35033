"""A script that runs an MCP server: `mcp_keeper.py HOST_PID NAMES COMMAND...`.

The SDK adds environment variables of its own choosing, and cannot stop a server once the host has
been killed. So this script passes on only the named variables, and kills its process group when
either the host or the server is gone.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 2.0


def keep(host: int, names: list[str], command: list[str]) -> None:
    server = subprocess.Popen(command, env={n: os.environ[n] for n in names if n in os.environ})
    # Only the server may keep the pipes open, so that the host notices when it exits.
    os.close(0)
    os.close(1)
    try:
        while os.getppid() == host and server.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                server.wait(_POLL_SECONDS)
        server.wait(_GRACE_SECONDS)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2].split(), sys.argv[3:])
