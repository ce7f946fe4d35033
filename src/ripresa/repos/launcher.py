"""The first program in the sandbox. It hands the host what it needs, and becomes the command.

Over a Unix socket go the sandbox's own /proc and its folders in memory, by which the host watches
it, and sockets that listen on its loopback, on which the host's proxy accepts.

It is run as a script without site-packages, so it imports only from the standard library.
"""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress

WATCHED = ("/proc", "/tmp", "/dev/shm")


def launch(channel: str, tasks: str, ports: str, unset: str, *command: str) -> None:
    descriptors = [os.open(folder, os.O_RDONLY) for folder in WATCHED]
    if ports != "closed":
        descriptors += _listen(ports.split())
    with socket.socket(fileno=int(channel)) as host:
        socket.send_fds(host, [b"."], descriptors)
    _limit(int(tasks))
    os.environ.pop(unset, None)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _listen(forwarded: list[str]) -> list[int]:
    """Listen on each `address/port` of the host's loopback, and last on a port for the proxy."""
    listeners, bypass = [], "localhost,127.0.0.1,::1"
    for each in forwarded:
        address, port = each.split("/")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            listeners.append(socket.create_server((address, int(port)), family=family))
        except PermissionError:  # a port below 1024, which only the proxy can then lead to
            bypass = ""
        except OSError:  # there is no IPv6
            pass
    listeners.append(socket.create_server(("127.0.0.1", 0), backlog=1024))
    url = f"http://127.0.0.1:{listeners[-1].getsockname()[1]}"
    for name, value in (("http_proxy", url), ("https_proxy", url), ("no_proxy", bypass)):
        os.environ[name] = os.environ[name.upper()] = value
    os.environ["NODE_USE_ENV_PROXY"] = "1"
    return [each.detach() for each in listeners]


def _limit(tasks: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If the machine runs out of memory before the host has looked, the kernel kills these first.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    # Only in a user namespace, and since Linux 5.14, does this limit count the sandbox alone.
    with suppress(OSError, ValueError), open("/proc/self/uid_map") as users:
        version = tuple(map(int, os.uname().release.split(".")[:2]))
        if version >= (5, 14) and users.read().split()[2] == "1":
            resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))


if __name__ == "__main__":
    launch(*sys.argv[1:])
