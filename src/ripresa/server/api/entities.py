"""Routes that list, read and call the app's entities. They refuse Ripresa's own entities."""

from ripresa.client.entity import (
    DeleteEntity,
    Entity,
    EntityInfo,
    EntityPage,
    EntityState,
    GetEntity,
    ListEntities,
    Operate,
)
from ripresa.client.request import Outcome
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY
from ripresa.protocol.errors import Forbidden, NotFound
from ripresa.server import access
from ripresa.server.api.runs import outcome_of
from ripresa.server.routing import HttpCall, Routes

_SCANNED = 1000

routes = Routes()


@routes.serve(ListEntities)
async def list_entities(call: HttpCall, query: ListEntities) -> EntityPage:
    after = None
    if query.after is not None:
        name, _, key = query.after.partition("/")
        if (after := await _entity(call, name, key).info()) is None:
            raise NotFound(f"there is no entity {query.after!r:.80} to go on from")
    found: list[EntityInfo] = []
    while len(found) <= query.limit and (
        scanned := await call.runtime.entities(query.name, after=after, limit=_SCANNED)
    ):
        found += [each for each in scanned if _is_visible(call, each.name)]
        after = scanned[-1]
    return EntityPage.of(found, query.limit)


@routes.serve(GetEntity)
async def get_entity(call: HttpCall, name: str, key: str, query: GetEntity) -> EntityState:
    _entity(call, name, key)
    found = await call.runtime.send(query, name, key)
    if query.state and found.info is None and name not in call.runtime.app.entities:
        raise NotFound(f"there is no entity {name!r}")
    return found


@routes.serve(Operate)
async def operate(call: HttpCall, name: str, key: str, body: Operate) -> Outcome:
    _entity(call, name, key)
    call.require_exposed("signal_entity" if body.signal else "call_entity", "entities", name)
    sending = call.runtime.send(body, name, key)
    return await (sending if body.signal else outcome_of(call, sending, body.wait))


@routes.serve(DeleteEntity)
async def delete_entity(call: HttpCall, name: str, key: str) -> None:
    entity = _entity(call, name, key)
    call.require_exposed("call_entity", "entities", name)
    await entity.delete()


def _entity(call: HttpCall, name: str, key: str) -> Entity:
    """A handle, unless the token may not use entities of this name."""
    if name.startswith(BUILT_IN_ENTITY):
        raise Forbidden(f"entities whose names start with {BUILT_IN_ENTITY!r} are Ripresa's own")
    access.require_allowed(call.token, "entities", name)
    return call.runtime.entity(name, key)


def _is_visible(call: HttpCall, name: str) -> bool:
    return not (name.startswith(BUILT_IN_ENTITY) or call.token.policy.forbids("entities", name))
