"""The transport of a local runtime, which carries each request out in this process."""

from collections.abc import AsyncGenerator
from typing import TypeVar

from ripresa.client.request import Program, Request
from ripresa.client.starting import StartRun
from ripresa.client.transport import Until
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.limits import Limits

# Importing a module registers its handlers.
from ripresa.runtime import (  # noqa: F401
    deleting,
    entities,
    finding,
    forking,
    queries,
    reviews,
    runs,
    schedules,
    starting,
    upkeep,
    usage,
    waiting,
    workflows,
)
from ripresa.runtime.local import HANDLERS, Handler, Local

T = TypeVar("T")


class LocalTransport:
    def __init__(self, local: Local) -> None:
        self._local = local

    @property
    def limits(self) -> Limits:
        return self._local.worker.limits

    async def send(self, request: Request[T], *subject: str) -> T:
        handler: Handler[T] = HANDLERS[type(request)]
        return await handler(self._local, request, *subject)

    async def start(self, request: StartRun) -> str:
        return await starting.start(self._local, request)

    async def run(self, request: StartRun) -> RunInfo:
        return await starting.run(self._local, request)

    async def find(self, id: str, *, drive: bool) -> None:
        worker = self._local.worker
        head = await waiting.head_of(worker, id)
        if drive and head.status not in FINISHED:
            worker.take_up(waiting.run_key(id))

    async def wait(self, id: str, until: Until) -> RunInfo:
        worker = self._local.worker
        if until == "stuck":
            return await waiting.drive(worker, id)
        return await waiting.describe(worker, id, *await waiting.until_stopped(worker, id))

    async def compile(self, program: Program) -> Artifact:
        return await self._local.programs.load(self._local.opened(), program)

    def backup(self) -> AsyncGenerator[bytes, None]:
        from ripresa.backups.contents import backup_of  # Few processes need it.

        return backup_of(self._local.worker.store)
