"""The handlers of the requests in `client/entity.py`."""

from ripresa.client.arguments import checked_text
from ripresa.client.entity import (
    DeleteEntity,
    EntityInfo,
    EntityPage,
    EntityState,
    GetEntity,
    ListEntities,
    Operate,
)
from ripresa.client.request import Outcome
from ripresa.core.attempts import derive
from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.core.run.report import ErrorInfo
from ripresa.protocol import messages
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import entity_key, name_of
from ripresa.runtime import asking
from ripresa.runtime.local import Local, handles
from ripresa.store.contract import Query, StoredInstance
from ripresa.util.spelling import closest
from ripresa.worker import logs
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.worker import Worker


@handles(ListEntities)
async def list_entities(local: Local, request: ListEntities) -> EntityPage:
    worker, cursor = local.worker, None
    if request.after is not None:
        name, _, key = request.after.partition("/")
        last = await worker.store.get([entity_key(name, key)], worker.clock())
        if not last:
            raise NotFound(f"there is no entity {request.after!r:.80} to go on from")
        cursor = last[0].head.created_at, last[0].key
    query = Query(kind="entity", name=request.name, after=cursor, limit=request.limit + 1)
    found = await worker.store.search(query, worker.clock())
    return EntityPage.of([_info(each) for each in found], request.limit)


@handles(GetEntity)
async def get_entity(local: Local, request: GetEntity, name: str, key: str) -> EntityState:
    from ripresa.worker.handlers.storage import shown  # This keeps it out of a run's start-up.

    worker, stored_key = local.worker, entity_key(name, key)
    found = await worker.store.get([stored_key], worker.clock())
    info = _info(found[0]) if found else None
    if not request.state:
        return EntityState({}, info)
    text = EntityInstance(stored_key, await logs.whole(worker.store, stored_key)).state
    known = local.app.entities.get(name)
    return EntityState(known.shape.show(text) if known else shown(text), info)


@handles(Operate)
async def operate(local: Local, request: Operate, name: str, key: str) -> Outcome:
    worker, stored_key = local.worker, entity_key(name, key)
    asking.require_own_loop(worker)
    known = local.app.handlers.get(entity_handler(name))
    if not isinstance(known, EntityClass):
        close = closest(name, local.app.entities)
        advice = f"; did you mean {close!r}?" if close else ""
        raise NotFound(f"there is no entity {name!r}{advice}")
    signature = known.signature(request.op)
    text = signature.encode_arguments(request.args, worker.limits)
    signature.parse(text)  # Bad arguments are refused now, before anything is queued.
    if request.id is None:
        id = worker.entropy(16).hex()
    else:
        id = derive(stored_key, (request.op, checked_text(request.id, "an id", 200)))
    interface = await worker.interfaces.keep(Manifest(entities=(name,)))
    message = messages.Operate(
        id,
        request.op,
        text,
        answer=not request.signal,
        interfaces=(interface,),
        repeatable=request.id is not None,
    )
    value = await asking.operate(worker, stored_key, message)
    return Outcome(True, None if request.signal else value)


@handles(DeleteEntity)
async def delete_entity(local: Local, request: DeleteEntity, name: str, key: str) -> None:
    if name.startswith(BUILT_IN_ENTITY):
        raise Refused(f"entities whose names start with {BUILT_IN_ENTITY!r} are Ripresa's own")
    await erase_entity(local.worker, entity_key(name, key), messages.Erase())


async def erase_entity(worker: Worker, key: str, erase: messages.Erase) -> None:
    asking.require_own_loop(worker)
    worker.mailed(key)  # The operations that other processes have left in its inbox come first.
    await asking.ask(worker, key, erase)


def _info(instance: StoredInstance) -> EntityInfo:
    head = instance.head
    return EntityInfo(
        name=head.name,
        key=name_of(instance.key).partition("/")[2],
        status=head.status,
        created_at=head.created_at,
        updated_at=head.updated_at,
        waiting_for=head.waiting_for,
        error=ErrorInfo.of(head.error),
    )
