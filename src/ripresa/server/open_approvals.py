"""All the open approvals of a run, and the runs that have had one for longest."""

from collections import deque

from ripresa.client.finding import ListRuns, RunPage
from ripresa.client.run import ListApprovals
from ripresa.core.run import summary
from ripresa.core.run.report import RunInfo
from ripresa.protocol.instances import Wait
from ripresa.runtime.runtime import Runtime
from ripresa.util.cache import Cache

_CACHED_WAITS = 100_000
_SCANNED = 1000


class OpenApprovals:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._beyond_head: Cache[tuple[str, float], list[Wait]] = Cache(_CACHED_WAITS)

    async def of(self, info: RunInfo) -> list[Wait]:
        """A head lists only the first waits. If it is full, the journal has to be read."""
        listed = info.waiting_for
        # A head lists the waits for input first, so any other kind shows that it has them all.
        if len(listed) < summary.LISTED_WAITS or listed[-1].kind not in summary.INPUT_WAITS:
            return [wait for wait in listed if wait.kind == "approval"]
        key = info.id, info.updated_at
        if (found := self._beyond_head.get(key)) is None:
            found = await self._runtime.send(ListApprovals(), info.id)
            self._beyond_head.put(key, found, len(found) + 1)
        return found

    async def oldest_runs(self, after: str | None, limit: int) -> RunPage:
        """A store lists the newest first, so this goes through all the runs that are newer."""
        since = None
        if after is not None:
            since = (await (await self._runtime.get(after)).info()).created_at, after
        oldest: deque[RunInfo] = deque(maxlen=limit + 1)
        cursor = None
        while True:
            request = ListRuns(waiting_for="approval", after=cursor, limit=_SCANNED)
            page = await self._runtime.send(request)
            oldest.extendleft(r for r in page.runs if not since or (r.created_at, r.id) > since)
            if (cursor := page.next) is None:
                runs = list(oldest)[:limit]
                return RunPage(runs, runs[-1].id if len(oldest) > limit else None)
