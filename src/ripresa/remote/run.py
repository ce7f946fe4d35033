"""A handle on one run at a server."""

import time
from types import NoneType
from typing import Any

from msgspec.structs import replace

from ripresa.core.run.report import History, RunInfo, RunReport
from ripresa.protocol.artifact import Source
from ripresa.protocol.instances import FINISHED, checked_name
from ripresa.protocol.limits import Limits
from ripresa.remote.connection import LONGEST_WAIT_SECONDS, Connection, new_id, path
from ripresa.remote.programs import portable
from ripresa.runtime.programs import Program
from ripresa.runtime.run import ReplayReport
from ripresa.server import history_models, models

# Under the minute after which proxies tend to drop a quiet request.
_POLL_SECONDS = 30.0


class RemoteRun:
    """See `Run`."""

    def __init__(self, connection: Connection, limits: Limits, id: str) -> None:
        self.id = checked_name(id, "run id")
        self._connection = connection
        self._limits = limits
        self._path = path("runs", id)
        self._history = History()
        self._history_of: float | None = None  # when that run was created: an id can be reused
        self._read_to = 0

    async def info(self) -> RunInfo:
        return await self._connection.get(self._path, RunInfo)

    async def drive(self) -> RunInfo:
        """The server drives it. An answer that comes early is one that did not just time out."""
        query = models.WaitQuery(_POLL_SECONDS, "stuck")
        while True:
            asked_at = time.monotonic()
            info = await self._connection.get(self._path, RunInfo, query)
            if info.status in FINISHED:
                return info
            if time.monotonic() < asked_at + 0.9 * _POLL_SECONDS:
                # A server that is stopping also answers early. Behind a load balancer another may
                # pass this check in its place, but a run that is at work is not stuck.
                await self._connection.get("/readyz", NoneType)
                if info.status != "running":
                    return info

    async def report(self) -> RunReport:
        info, more = await self.info(), True
        if info.created_at != self._history_of:
            self._history, self._history_of, self._read_to = History(), info.created_at, 0
        while more:
            query = history_models.JournalQuery(self._read_to)
            page = await self._connection.get(
                f"{self._path}/journal", history_models.JournalPage, query
            )
            if query.after == self._read_to:  # another call may be reading beside this one
                for entry in page.entries:
                    self._history.add(entry)
                self._read_to, more = page.next, page.more
        return RunReport(info, self._history)

    async def source(self) -> Source | None:
        kind: Any = Source | None
        source: Source | None = await self._connection.get(f"{self._path}/source", kind)
        return source

    async def signal(self, name: str, payload: Any = None, *, id: str | None = None) -> None:
        body = models.SendSignal(name, payload, new_id() if id is None else id)
        advice = f"send it again only with the id {body.id}"
        await self._connection.post(f"{self._path}/signal", NoneType, body, advice)

    async def ask(self, name: str, payload: Any = None, *, id: str | None = None) -> Any:
        body = models.Ask(name, payload, LONGEST_WAIT_SECONDS, id)
        return await self._connection.outcome(f"{self._path}/ask", body)

    async def approve(
        self, approval: str | None = None, *, by: str | None = None, note: str = ""
    ) -> str:
        return await self._decide("approve", models.Decide(approval, note, by or ""))

    async def reject(
        self, approval: str | None = None, *, by: str | None = None, note: str = ""
    ) -> str:
        return await self._decide("reject", models.Decide(approval, note, by or ""))

    async def cancel(self, *, force: bool = False) -> None:
        await self._connection.post(f"{self._path}/cancel", NoneType, models.Cancel(force))

    async def retry(self, *, dry_run: bool = False) -> None:
        await self._connection.post(f"{self._path}/retry", NoneType, models.Retry(dry_run))

    async def replay(self, program: Program | None = None) -> ReplayReport:
        body = models.Replay(None if program is None else portable(program, self._limits))
        return await self._connection.post(f"{self._path}/replay", ReplayReport, body)

    async def upgrade(self, program: Program) -> None:
        body = models.Upgrade(portable(program, self._limits))
        await self._connection.post(f"{self._path}/upgrade", NoneType, body)

    async def _decide(self, verb: str, body: models.Decide) -> str:
        if body.approval is None:
            ids = [wait.id for wait in (await self.info()).waiting_for if wait.kind == "approval"]
            if len(ids) == 1:  # otherwise the server says why it cannot tell
                body = replace(body, approval=ids[0])
        advice = f"send it again only for the approval {body.approval}" if body.approval else ""
        decided = await self._connection.post(f"{self._path}/{verb}", models.Decided, body, advice)
        return decided.approval
