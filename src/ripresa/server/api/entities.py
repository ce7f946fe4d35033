"""Routes that list, read and call the app's entities. Ripresa's own are out of their reach."""

from ripresa.protocol.checkpoints import BUILT_IN_ENTITY
from ripresa.protocol.errors import Forbidden, NotFound
from ripresa.runtime.entity import Entity, EntityInfo
from ripresa.server import access, models
from ripresa.server.api.runs import outcome_of
from ripresa.server.routing import Call, Routes

_SCANNED = 1000

routes = Routes()


@routes.get("/v1/entities", "read")
async def list_entities(call: Call, query: models.EntityQuery) -> models.EntityPage:
    """Those that have been used, and that the token's policy allows, newest first."""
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
    page = found[: query.limit]
    more = len(found) > len(page)
    return models.EntityPage(page, f"{page[-1].name}/{page[-1].key}" if more else None)


@routes.get("/v1/entities/{name}/{key:path}", "read")
async def get_entity(call: Call, name: str, key: str) -> models.EntityState:
    """An entity's state as last committed; for a key that is yet to be used, the defaults."""
    entity = _entity(call, name, key)
    info = await entity.info()
    if info is None and name not in call.runtime.app.entities:
        raise NotFound(f"there is no entity {name!r}")
    return models.EntityState(await entity.state(), info)


@routes.post("/v1/entities/{name}/{key:path}", "run")
async def operate(call: Call, name: str, key: str, body: models.Operate) -> models.Outcome:
    """Call an operation; with `signal`, only queue it.

    Without the scope `admin`, the entity must be exposed.
    """
    entity = _entity(call, name, key)
    call.require_exposed("signal_entity" if body.signal else "call_entity", "entities", name)
    if body.signal:
        await entity.signal(body.op, body.args, id=body.id)
        return models.Outcome(True)
    return await outcome_of(call, entity.call(body.op, body.args, id=body.id), body.wait)


def _entity(call: Call, name: str, key: str) -> Entity:
    if name.startswith(BUILT_IN_ENTITY):
        raise Forbidden(f"entities whose names start with {BUILT_IN_ENTITY!r} are Ripresa's own")
    access.require_allowed(call.token, "entities", name)
    return call.runtime.entity(name, key)


def _is_visible(call: Call, name: str) -> bool:
    return not (name.startswith(BUILT_IN_ENTITY) or call.token.policy.forbids("entities", name))
