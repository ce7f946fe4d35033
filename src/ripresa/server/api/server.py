"""Routes about the server itself."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from importlib.metadata import version
from typing import Any

from ripresa.protocol.errors import NotFound
from ripresa.server.access import has_policy, may_see_tracebacks
from ripresa.server.models import SessionInfo
from ripresa.server.responses import Download, Text
from ripresa.server.routing import HttpCall, Routes
from ripresa.telemetry.metrics import PROMETHEUS_TYPE

VERSION = version("ripresa")

routes = Routes()


@routes.get("/v1/session")
async def session(call: HttpCall) -> SessionInfo:
    """The caller's token, and what is exposed; with the scope `read`, all that the app offers."""
    exposed = {str(subject): names for subject, names in call.service.settings.expose.items()}
    is_bound = has_policy(call.token)
    if "read" not in call.token.scopes:
        return SessionInfo(VERSION, call.token, exposed, [], {}, [], [], [], has_policy=is_bound)
    app = call.runtime.app
    return SessionInfo(
        VERSION,
        call.token,
        exposed,
        sorted(app.capabilities),
        {name: sorted(kind.signatures) for name, kind in sorted(app.entities.items())},
        sorted(app.roles),
        sorted(app.repos),
        sorted(app.knowledge_sources),
        may_see_tracebacks(call.token),
        is_bound,
    )


@routes.get("/metrics", "read")
async def metrics(call: HttpCall) -> Text:
    """This process's metrics, for Prometheus."""
    if call.runtime.metrics is None:
        raise NotFound("this runtime keeps no metrics")
    return Text(call.runtime.metrics.prometheus(), PROMETHEUS_TYPE)


@routes.get("/v1/backup", "admin")
async def backup(call: HttpCall) -> Download:
    """A consistent copy of the whole store, as a file for `ripresa restore`."""
    chunks = call.runtime.backup_bytes()
    # The first is read before the answer begins, so that a store that fails gives a proper error.
    first = await anext(chunks)

    async def until_over() -> AsyncGenerator[bytes, None]:
        async with aclosing(chunks):
            yield first
            async for chunk in chunks:
                if await call.is_over():
                    return  # The file lacks its closing, so it cannot pass for a backup.
                yield chunk

    return Download(until_over())


@routes.get("/v1/openapi.json")
async def openapi(call: HttpCall) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = call.request.app.state.openapi()
    return document
