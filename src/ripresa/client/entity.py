"""The operations on entities: a request for each, and the handle whose methods send them.

Each request is carried out by its handler in `runtime/entities.py`.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from ripresa.client.errors import value_of
from ripresa.client.request import (
    LONGEST_WAIT_SECONDS,
    Name,
    Outcome,
    PageSize,
    Request,
    Route,
    WaitSeconds,
)
from ripresa.client.transport import Transport
from ripresa.core.run.report import ErrorInfo
from ripresa.protocol.instances import Wait, entity_key


class EntityInfo(Struct, frozen=True):
    name: str
    key: str
    status: str  # "waiting" when idle or locked; "pending" or "running" with work in its queue.
    created_at: float
    updated_at: float
    waiting_for: tuple[Wait, ...]
    error: ErrorInfo | None  # The error of the last signalled operation that failed.


class EntityPage(Struct, frozen=True):
    entities: list[EntityInfo]
    next: str | None  # The `after` of the next page.

    @classmethod
    def of(cls, found: list[EntityInfo], limit: int) -> "EntityPage":
        """`found` holds more than `limit` entities if there is another page."""
        page = found[:limit]
        return cls(page, f"{page[-1].name}/{page[-1].key}" if page and found[limit:] else None)


class EntityState(Struct, frozen=True):
    state: dict[str, Any]
    info: EntityInfo | None  # It is None if the entity has never been used.


class ListEntities(Request[EntityPage], frozen=True):
    """The entities that have been used, and that the token's policy allows, newest first."""

    route = Route("GET", "/v1/entities", "read")

    name: Name | None = None
    after: str | None = None  # As in "name/key".
    limit: PageSize = 100


class GetEntity(Request[EntityState], frozen=True):
    """An entity's state as last committed; for a key that is yet to be used, the defaults."""

    route = Route("GET", "/v1/entities/{name}/{key:path}", "read")

    state: bool = True  # If false, the state is not read, and is given as empty.


class Operate(Request[Outcome], frozen=True):
    """Call an operation; with `signal`, only queue it.

    Without the scope `admin`, the entity must be exposed.
    """

    route = Route("POST", "/v1/entities/{name}/{key:path}", "run")

    op: Name
    args: Mapping[str, Any] = {}
    signal: bool = False
    wait: WaitSeconds = 60
    id: Name | None = None  # The same `op` and `id` again run nothing, and get the same result.


class Entity:
    """A handle on one entity. Every key exists, and starts from the defaults of its class."""

    def __init__(self, transport: Transport, name: str, key: str | int) -> None:
        entity_key(name, key)  # This refuses a bad name or key, which could name another route.
        self.name = name
        self.key = str(key)
        self._transport = transport

    def __repr__(self) -> str:
        return f"<Entity {self.name} {self.key}>"

    async def call(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> Any:
        """Run an operation and give its result. Raises `OperationFailed` if it raised.

        The same `op` and `id` again run nothing, and get the first one's result.
        """
        request = Operate(op, {} if args is None else args, False, LONGEST_WAIT_SECONDS, id)
        return value_of(await self._transport.send(request, self.name, self.key))

    async def signal(
        self, op: str, args: Mapping[str, Any] | None = None, *, id: str | None = None
    ) -> None:
        """Queue an operation, durably, and do not wait. The same `op` and `id` count once."""
        request = Operate(op, {} if args is None else args, signal=True, id=id)
        await self._transport.send(request, self.name, self.key)

    async def state(self) -> dict[str, Any]:
        """The state as last committed. It waits for no lock, so another run may be changing it."""
        return (await self._transport.send(GetEntity(), self.name, self.key)).state

    async def info(self) -> EntityInfo | None:
        """None if the entity has never been used."""
        return (await self._transport.send(GetEntity(state=False), self.name, self.key)).info
