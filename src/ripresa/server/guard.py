"""Refusing requests from other sites' pages, which can point a browser at a local server."""

import re
from collections.abc import Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from ripresa.server.models import Problem
from ripresa.server.responses import refuse

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PORT = re.compile(rb":\d{1,5}\Z")


class SameSite:
    """Takes a request only under one of the server's names, and only from its own pages."""

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app = app
        self._names = {in_url(name).lower().encode() for name in (*_LOOPBACK, *names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        if _PORT.sub(b"", host) not in self._names:
            message = "the Host header is not a name of this server; see `[server] hosts`"
        elif origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host):
            message = "the request comes from a page of another origin"
        else:
            await self._app(scope, receive, send)
            return
        await refuse(send, 403, Problem("Forbidden", message))


def in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
