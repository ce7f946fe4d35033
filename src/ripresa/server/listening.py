"""Serving an open runtime over HTTP, and stopping gracefully."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from ripresa.app.config import ServerSettings
from ripresa.protocol.errors import Refused
from ripresa.runtime.runtime import Runtime
from ripresa.server.app import create_app
from ripresa.server.guard import SameSite, in_url
from ripresa.server.service import Service

_SWEEP_SECONDS = 1.0
_LAST_ANSWERS_SECONDS = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command that runs this server. Uvicorn would take them over."""
        yield


@asynccontextmanager
async def listening(runtime: Runtime, settings: ServerSettings) -> AsyncIterator[str]:
    """Serve for the length of the block, and give the URL.

    On leaving, requests that are waiting are answered at once, and the others may finish.
    """
    service = Service(runtime, settings)
    config = uvicorn.Config(
        SameSite(create_app(service), [settings.host, *settings.hosts]),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
    )
    with _listener(settings) as listener:
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        sweeping = asyncio.create_task(_keep_sweeping(service))
        try:
            yield f"http://{in_url(settings.host)}:{listener.getsockname()[1]}"
        finally:
            service.closing = server.should_exit = True
            await service.sweep()
            await serving
            sweeping.cancel()


def _listener(settings: ServerSettings) -> socket.socket:
    if not settings.host:  # A socket would take that to mean every address.
        raise Refused("the host to listen on is empty")
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise Refused(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    # Accepted connections inherit this option. Without it, the body of an answer is held back until
    # the client has acknowledged its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _keep_sweeping(service: Service) -> None:
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        await service.sweep()
