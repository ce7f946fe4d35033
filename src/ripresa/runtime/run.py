"""A handle on one run."""

import asyncio
from typing import Any

from ripresa.core.run.report import History, RunInfo, RunReport
from ripresa.protocol import values
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import FINISHED, Head, checked_name, key_of
from ripresa.protocol.journal import Ended, Record, decode_entry
from ripresa.protocol.messages import CancelRun, StoredMessage, Visit
from ripresa.runtime.errors import BY_STATUS
from ripresa.store.contract import Instance
from ripresa.worker import logs
from ripresa.worker.clients import Sighting
from ripresa.worker.worker import Worker


def has_stopped(head: Head) -> bool:
    return head.status in FINISHED or head.status == "halted"


def is_abandoned_transient(instance: Instance) -> bool:
    head = instance.head
    return head.tier == "none" and instance.owner is None and head.status not in FINISHED


async def ask(worker: Worker, key: str, letter: StoredMessage, *, new: bool = False) -> Any:
    """Give an instance's answer to a letter, or raise its refusal."""
    reply = await worker.ask(key, letter, new=new)
    if reply.error is not None:
        raise (NotFound if reply.error.type == "NotFound" else Refused)(reply.error.message)
    return values.decode(reply.value)


class Run:
    """Works wherever the run is being driven, and when it is not being driven at all."""

    def __init__(self, worker: Worker, id: str) -> None:
        self.id = checked_name(id, "run id")
        self._worker = worker
        self._key = key_of("run", id)
        self._history = History()
        self._read_to = 0
        self._reading = asyncio.Lock()

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def result(self) -> Any:
        """Wait for the program's return value. Raises a `RunError` if there is none."""
        return await self._result(await self._until_stopped())

    async def wait(self) -> RunInfo:
        """Wait until the run has ended or halted."""
        return await self._describe(*await self._until_stopped())

    async def info(self) -> RunInfo:
        return await self._describe(await self._head(), None)

    async def report(self) -> RunReport:
        """The run with its steps and logs. Asking again reads only what is new, into `history`."""
        async with self._reading:
            info = await self.info()
            store = self._worker.store
            async for position, entry in logs.entries(store, self._key, self._read_to):
                self._history.add(entry)
                self._read_to = position
            return RunReport(info, self._history)

    async def cancel(self, *, force: bool = False) -> None:
        """Have the run clean up and end; with `force`, end at once. A finished run stays as is."""
        await ask(self._worker, self._key, CancelRun(force))

    async def _head(self) -> Head:
        found = await self._worker.store.get([self._key], self._worker.clock())
        if not found:
            raise NotFound(f"there is no run {self.id}")
        if is_abandoned_transient(found[0]):
            await ask(self._worker, self._key, Visit())
            return await self._head()
        return found[0].head

    async def _until_stopped(self) -> Sighting:
        clients = self._worker.clients
        sighting = clients.watch(self._key, has_stopped)
        try:
            head = await self._head()
            return (head, None) if has_stopped(head) else await sighting
        finally:
            clients.unwatch(self._key, sighting)

    async def _result(self, sighting: Sighting) -> Any:
        head, last = sighting
        if head.status != "completed":
            raise BY_STATUS[head.status](RunInfo.of(self.id, head))
        return values.decode(await self._returned(last))

    async def _describe(self, head: Head, last: Record | None) -> RunInfo:
        result = await self._returned(last) if head.status == "completed" else "null"
        return RunInfo.of(self.id, head, result)

    async def _returned(self, last: Record | None) -> values.Json:
        if not isinstance(last, Ended):
            data = await self._worker.store.last_entry(self._key)
            last = decode_entry(data, self._key).records[-1] if data else None
        if not isinstance(last, Ended):
            raise NotFound(f"there is no run {self.id} any more")
        return last.value
