"""A handle on one entity at a server."""

from collections.abc import Mapping
from typing import Any

from ripresa.protocol.instances import entity_key
from ripresa.remote.connection import LONGEST_WAIT_SECONDS, Connection, path
from ripresa.runtime.entity import EntityInfo
from ripresa.server.models import EntityState, Operate


class RemoteEntity:
    """See `Entity`."""

    def __init__(self, connection: Connection, name: str, key: str | int) -> None:
        entity_key(name, key)  # a bad one could name another route
        self._connection = connection
        self._path = path("entities", name, str(key))

    async def call(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> Any:
        return await self._send(op, args, id, signal=False)

    async def signal(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> None:
        await self._send(op, args, id, signal=True)

    async def state(self) -> dict[str, Any]:
        return (await self._connection.get(self._path, EntityState)).state

    async def info(self) -> EntityInfo | None:
        return (await self._connection.get(self._path, EntityState)).info

    async def _send(self, op: str, args: Any, id: str | None, signal: bool) -> Any:
        body = Operate(op, {} if args is None else args, signal, LONGEST_WAIT_SECONDS, id)
        return await self._connection.outcome(self._path, body)
