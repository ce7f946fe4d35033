"""A handle on one entity."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from ripresa.app import App
from ripresa.core.attempts import derive
from ripresa.core.checkpoint import entity
from ripresa.core.run.report import ErrorInfo
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import entity_handler
from ripresa.protocol.errors import NotFound
from ripresa.protocol.instances import Wait, entity_key, name_of
from ripresa.protocol.messages import Operate
from ripresa.runtime.arguments import checked_text
from ripresa.runtime.asking import operate, require_own_loop
from ripresa.store.contract import StoredInstance
from ripresa.util.spelling import closest
from ripresa.worker import logs
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.storage import shown
from ripresa.worker.worker import Worker


class EntityInfo(Struct, frozen=True):
    name: str
    key: str
    status: str  # "waiting" when idle or locked; "pending" or "running" with work in its queue
    created_at: float
    updated_at: float
    waiting_for: tuple[Wait, ...]
    error: ErrorInfo | None  # of the last signalled operation that failed

    @classmethod
    def of(cls, instance: StoredInstance) -> "EntityInfo":
        head, key = instance.head, name_of(instance.key).partition("/")[2]
        error = ErrorInfo.of(head.error)
        times = head.created_at, head.updated_at
        return cls(head.name, key, head.status, *times, head.waiting_for, error)


class Entity:
    """Entities are virtual: every key exists, and starts from the defaults of its class."""

    def __init__(self, worker: Worker, app: App, name: str, key: str | int) -> None:
        self._key = entity_key(name, key)
        self.name = name
        self.key = str(key)
        self._worker = worker
        self._app = app

    def __repr__(self) -> str:
        return f"<Entity {self.name} {self.key}>"

    async def call(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> Any:
        """Run an operation and give its result. Raises `OperationFailed` if it raised.

        The same `op` and `id` again run nothing, and get the first one's result.
        """
        return await self._send(op, args, id, answer=True)

    async def signal(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> None:
        """Queue an operation, durably, and do not wait. The same `op` and `id` count once."""
        await self._send(op, args, id, answer=False)

    async def state(self) -> dict[str, Any]:
        """As last committed. It waits for no lock, so it may show the middle of a section."""
        text = entity.EntityInstance(
            self._key, await logs.whole(self._worker.store, self._key)
        ).state
        known = self._app.entities.get(self.name)
        return known.shape.show(text) if known else shown(text)

    async def info(self) -> EntityInfo | None:
        """None if it has never been used."""
        found = await self._worker.store.get([self._key], self._worker.clock())
        return EntityInfo.of(found[0]) if found else None

    async def _send(
        self, op: str, args: Mapping[str, Any] | None, id: str | None, answer: bool
    ) -> Any:
        worker = self._worker
        require_own_loop(worker)
        known = self._app.handlers.get(entity_handler(self.name))
        if not isinstance(known, EntityClass):
            close = closest(self.name, self._app.entities)
            advice = f"; did you mean {close!r}?" if close else ""
            raise NotFound(f"there is no entity {self.name!r}{advice}")
        signature = known.signature(op)
        text = signature.encode_arguments({} if args is None else args, worker.limits)
        signature.parse(text)
        if id is None:
            identity = worker.entropy(16).hex()
        else:
            identity = derive(self._key, (op, checked_text(id, "an id", 200)))
        own = await worker.interfaces.keep(Manifest(entities=(self.name,)))
        message = Operate(identity, op, text, answer, interfaces=(own,), repeatable=id is not None)
        worker.drive([self._key])
        return await operate(worker, self._key, message)
