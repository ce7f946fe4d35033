"""The only way out of a sandbox whose `network` is a list: an HTTP proxy that runs on the host.

It accepts on sockets that were bound inside the sandbox, so it has no address that anything else
could reach. It copies bytes as they come, and does not look inside TLS.
"""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from ripresa.repos.hosts import Address, Hosts, Target, address_of, parse

# Further connections wait, so that a command cannot use up the worker's file descriptors.
_MOST_CONNECTIONS = 128
_MOST_PROBLEMS = 5
_CHUNK_BYTES = 1 << 16
_CONNECT_SECONDS = 10
_LINGER_SECONDS = 2
_REQUEST = re.compile(
    rb"(?:CONNECT (?P<tunnel>[!-~]{1,300})"
    rb"|(?P<method>[A-Z-]+) (?i:http)://(?P<host>[^\0- /?#]{1,300})(?P<path>[/?][^\0- ]*)?)"
    rb" (?P<version>HTTP/1\.[01])"
)
_OWN_HEADERS = (b"host:", b"connection:", b"keep-alive:", b"proxy-")


class _Declined(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Proxy:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        # Why requests failed. Few clients show a proxy's answer, so the command's result does.
        self.problems: list[str] = []

    @contextmanager
    def serving(self, listeners: Mapping[socket.socket, Target | None]) -> Iterator[None]:
        """Serve in a thread. A listener with a target leads straight there; others speak HTTP."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(self._serve(listeners))
        thread = threading.Thread(
            target=loop.run_until_complete, args=[asyncio.wait([task])], daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()  # unlike `asyncio.run`, this does not wait for a slow resolver

    async def _serve(self, listeners: Mapping[socket.socket, Target | None]) -> None:
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(_MOST_CONNECTIONS)

        async def accept(listener: socket.socket, target: Target | None) -> None:
            listener.setblocking(False)
            while True:
                await room.acquire()
                try:
                    client, _ = await loop.sock_accept(listener)
                except OSError:  # such as a lack of descriptors, which may pass
                    await asyncio.sleep(0.1)
                    room.release()
                    continue
                task = tasks.create_task(self._handle(client, target))
                task.add_done_callback(lambda _: room.release())

        async with asyncio.TaskGroup() as tasks:
            for listener, target in listeners.items():
                tasks.create_task(accept(listener, target))

    async def _handle(self, client: socket.socket, target: Target | None) -> None:
        loop = asyncio.get_running_loop()
        with client, suppress(OSError), ExitStack() as stack:
            try:
                reply = request = b""
                is_http = target is None
                if target is None:
                    target, reply, request = _route(*await _read_head(client))
                server = stack.enter_context(await self._connect(target))
            except _Declined as declined:
                if str(declined) not in self.problems and len(self.problems) < _MOST_PROBLEMS:
                    self.problems.append(str(declined))
                if is_http:
                    await _decline(client, declined)
                return
            await loop.sock_sendall(client, reply)
            async with asyncio.TaskGroup() as both:
                both.create_task(_copy(client, server, request))
                both.create_task(_copy(server, client))

    async def _connect(self, target: Target) -> socket.socket:
        # A name that is refused is not looked up, since a lookup can carry data out too.
        if not self._hosts.names(target):
            raise _Declined(403, f"{target} is refused: the setting `network` does not name it")
        addresses = await _resolve(target)
        allowed = [each for each in addresses if self._hosts.may_lead_to(each, target.port)]
        if not allowed:
            raise _Declined(
                403,
                f"{target} is refused: it leads to the local address"
                f" {Target(addresses[0], target.port)}, which the setting `network` does not name",
            )
        problem = ""
        # It connects to the address that was checked, as a second lookup could give another.
        for address in allowed:
            try:
                return await _open(address, target.port)
            except OSError as error:
                problem = error.strerror or "it timed out"
        raise _Declined(502, f"{target} cannot be reached: {problem}")


async def _resolve(target: Target) -> list[Address]:
    if not isinstance(target.host, str):
        return [target.host]
    loop = asyncio.get_running_loop()
    try:
        found = await loop.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise _Declined(502, f"{target} cannot be reached: {error.strerror}") from None
    return [address_of(str(each[4][0])) for each in found]


async def _open(address: Address, port: int) -> socket.socket:
    with ExitStack() as stack:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        server = stack.enter_context(socket.socket(family))
        server.setblocking(False)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(server, (str(address), port))
        stack.pop_all()
    return server


async def _read_head(client: socket.socket) -> tuple[bytes, bytes]:
    """A request's line and headers, and whatever has come after them."""
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > _CHUNK_BYTES:
            raise _Declined(431, "a request's headers are longer than 64 KiB")
        if not (more := await asyncio.get_running_loop().sock_recv(client, _CHUNK_BYTES)):
            raise ConnectionResetError
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    return head, rest


def _route(head: bytes, rest: bytes) -> tuple[Target, bytes, bytes]:
    """Where a request goes, and the first bytes for the client and for the server."""
    line, *headers = head.split(b"\r\n")
    try:
        if (found := _REQUEST.fullmatch(line)) is None:
            raise ValueError(line)
        host, port = parse((found["tunnel"] or found["host"]).decode())
    except ValueError:
        raise _Declined(400, "the proxy takes only CONNECT host:port, or an http:// URL") from None
    if found["tunnel"]:
        return Target(host, port or 443), b"HTTP/1.1 200 Connected\r\n\r\n", rest
    path = (found["path"] or b"").removeprefix(b"/")
    lines = [
        b"%s /%s %s" % (found["method"], path, found["version"]),
        b"Host: " + found["host"],
        # The client's next request may be for another host, so it needs a new connection.
        b"Connection: close",
        *(each for each in headers if not each.lower().startswith(_OWN_HEADERS)),
    ]
    return Target(host, port or 80), b"", b"\r\n".join([*lines, b"", rest])


async def _decline(client: socket.socket, declined: _Declined) -> None:
    loop, body = asyncio.get_running_loop(), f"Ripresa's sandbox: {declined}\n"
    answer = (
        f"HTTP/1.1 {declined.status} {declined}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(body.encode())}\r\nConnection: close\r\n\r\n{body}"
    )
    await loop.sock_sendall(client, answer.encode())
    client.shutdown(socket.SHUT_WR)
    # Closing with a request's body unread would reset the connection, and lose the answer.
    async with asyncio.timeout(_LINGER_SECONDS):
        while await loop.sock_recv(client, _CHUNK_BYTES):
            await asyncio.sleep(0)


async def _copy(source: socket.socket, sink: socket.socket, first: bytes = b"") -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.sock_sendall(sink, first)
        while data := await loop.sock_recv(source, _CHUNK_BYTES):
            await loop.sock_sendall(sink, data)
            await asyncio.sleep(0)  # neither call yields while its socket is ready
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
