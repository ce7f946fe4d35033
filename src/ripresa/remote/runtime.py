"""A server's runtime, from afar."""

import builtins
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Self

from msgspec.structs import replace

from ripresa.compiler import compile_file, compile_source
from ripresa.core.checkpoint.workflow import Publication, Version
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Artifact, Diagnostic, Profile
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import NotFound, RipresaError
from ripresa.protocol.instances import Status, WaitKind, checked_name
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits
from ripresa.remote.connection import Connection, new_id, path
from ripresa.remote.entity import RemoteEntity
from ripresa.remote.programs import portable
from ripresa.remote.run import RemoteRun
from ripresa.remote.server import Server
from ripresa.runtime.blocking import BlockingRuntime, blocking
from ripresa.runtime.entity import EntityInfo
from ripresa.runtime.programs import Program
from ripresa.runtime.schedules import ScheduleInfo
from ripresa.runtime.starting import Signal
from ripresa.server import models
from ripresa.server.access import require_scopes

# The most that the API takes.
_PAGE = 1000
_LAST_MOMENT = 1e12


class RemoteRuntime:
    """See `Runtime`. `limits` bound only the files that are read here; the server has its own."""

    def __init__(self, server: Server, limits: Limits = DEFAULT_LIMITS) -> None:
        self._server = server
        self._limits = limits
        self._opened: Connection | None = None

    async def __aenter__(self) -> Self:
        self._opened = Connection(self._server)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()
        self._opened = None

    def __enter__(self) -> "BlockingRemoteRuntime":
        self._blocking = BlockingRemoteRuntime(self)
        return self._blocking

    def __exit__(self, *_: object) -> None:
        self._blocking.close()

    async def compile(self, program: Program) -> Artifact:
        if isinstance(program, Path):
            return compile_file(program, self._limits)
        source = portable(program, self._limits)
        if isinstance(source, str):
            source = (await self.examine(source, views=False)).source
        return compile_source(source, self._limits)

    async def check(
        self, program: Program, *, profile: Profile = "durable"
    ) -> builtins.list[Diagnostic]:
        return (await self.examine(program, profile=profile, views=False)).diagnostics

    async def examine(
        self, program: Program, *, profile: Profile = "durable", views: bool = True
    ) -> models.Checked:
        """All that the server says of a program, as this token would run it."""
        body = models.CheckProgram(portable(program, self._limits), profile, views=views)
        return await self._connection.post(path("check"), models.Checked, body)

    async def start(
        self,
        program: Program,
        params: Any = None,
        *,
        id: str | None = None,
        profile: Profile = "durable",
        signal: Signal | None = None,
    ) -> RemoteRun:
        id = new_id() if id is None else id
        first = None if signal is None else models.SendSignal(*signal)
        body = models.StartRun(portable(program, self._limits), params, id, profile, signal=first)
        # Else the run would start, and its handle then be refused as if it had not.
        require_scopes((await self._connection.get(path("session"), models.Session)).token, "read")
        advice = f"look for run {id} before you start another"
        info = await self._connection.post(path("runs"), RunInfo, body, advice)
        return RemoteRun(self._connection, self._limits, info.id)

    async def get(self, id: str) -> RemoteRun:
        run = RemoteRun(self._connection, self._limits, id)
        await run.info()
        return run

    async def list(
        self,
        *,
        status: Status | Collection[Status] = (),
        workflow: str | None = None,
        waiting_for: WaitKind | None = None,
        since: float | None = None,
        until: float | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> builtins.list[RunInfo]:
        query = models.RunQuery(
            _several(status), workflow, waiting_for, _moment(since), _moment(until), after
        )
        return await self._pages("runs", models.RunPage, query, limit)

    async def prune(
        self,
        older_than: Duration,
        *,
        status: Status | Collection[Status] = (),
        dry_run: bool = False,
    ) -> int:
        body = models.Prune(seconds(older_than), _several(status), dry_run)
        return (await self._connection.post(path("prune"), models.Pruned, body)).runs

    async def publish(self, program: Program, name: str | None = None) -> Publication:
        body = models.PublishProgram(portable(program, self._limits), name)
        return await self._connection.post(path("workflows"), Publication, body)

    async def workflows(self, name: str | None = None) -> builtins.list[Version]:
        if name is None:
            return await self._connection.get(path("workflows"), list[Version])
        with suppress(NotFound):
            kind = list[models.VersionChange]
            return [e.version for e in await self._connection.get(path("workflows", name), kind)]
        return []

    def entity(self, name: str, key: str | int) -> RemoteEntity:
        return RemoteEntity(self._connection, name, key)

    async def entities(
        self, name: str | None = None, *, limit: int = 100
    ) -> builtins.list[EntityInfo]:
        return await self._pages("entities", models.EntityPage, models.EntityQuery(name), limit)

    async def schedule(
        self,
        name: str,
        workflow: str,
        cron: str,
        *,
        params: Any = None,
        timezone: str = "UTC",
        missed: Literal["once", "skip"] = "once",
        overlap: Literal["skip", "allow"] = "skip",
    ) -> ScheduleInfo:
        body = models.SetSchedule(workflow, cron, params, timezone, missed, overlap)
        return await self._connection.request("PUT", _schedule_path(name), ScheduleInfo, body)

    async def unschedule(self, name: str) -> None:
        await self._connection.request("DELETE", _schedule_path(name), NoneType, None)

    async def schedules(self) -> builtins.list[ScheduleInfo]:
        return await self._connection.get(path("schedules"), list[ScheduleInfo])

    async def reviews(self, repo: str, commit: str) -> models.Reviews:
        return await self._connection.get(path("repos", repo, "reviews", commit), models.Reviews)

    @property
    def _connection(self) -> Connection:
        if self._opened is None:
            raise RipresaError("the client is not open: use `async with`, or `with`")
        return self._opened

    async def _pages(
        self,
        subject: str,
        kind: type[models.RunPage | models.EntityPage],
        query: models.RunQuery | models.EntityQuery,
        limit: int,
    ) -> builtins.list[Any]:
        found: list[Any] = []
        while len(found) < limit:
            query = replace(query, limit=min(limit - len(found), _PAGE))
            page = await self._connection.get(path(subject), kind, query)
            found += getattr(page, subject)
            if page.next is None:
                break
            query = replace(query, after=page.next)
        return found


class BlockingRemoteRuntime(BlockingRuntime):
    examine: Callable[..., Any] = blocking(RemoteRuntime.examine)
    reviews = blocking(RemoteRuntime.reviews)


def _several(status: Status | Collection[Status]) -> tuple[Any, ...]:
    return (status,) if isinstance(status, str) else tuple(status)


def _moment(given: float | None) -> float | None:
    return None if given is None else min(max(given, 0.0), _LAST_MOMENT)


def _schedule_path(name: str) -> str:
    return path("schedules", checked_name(name, "schedule name"))
