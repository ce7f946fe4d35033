"""Reading what a run and its descendants have used of models."""

from ripresa.client.run import GetUsage
from ripresa.client.usage import RunUsage
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.run.state import RunState
from ripresa.protocol.errors import NotFound
from ripresa.protocol.journal import Started
from ripresa.protocol.messages import Spend, Visit, decode_message
from ripresa.protocol.spending import NOTHING
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import PAGE
from ripresa.runtime.local import Local, handles
from ripresa.runtime.waiting import head_of, run_key
from ripresa.worker import logs
from ripresa.worker.worker import Worker

_TRIES = 5


@handles(GetUsage)
async def usage(local: Local, request: GetUsage, id: str) -> RunUsage:
    worker = local.worker
    if own := (await head_of(worker, id)).spending:
        return RunUsage.of(own)
    state = await _as_started(worker, id)
    tree = await _up_to_date(worker, state.family)
    roles = dict(tree.by_run.get(state.incarnation, {}))
    live = [key for key, task in tree.live_tasks.items() if state.incarnation in task.runs]
    for start in range(0, len(live), PAGE):
        for run in await worker.store.get(live[start : start + PAGE], worker.clock()):
            task = tree.live_tasks[run.key]
            if total := (run.head.spending or {}).get(task.role):
                roles[task.role] = roles.get(task.role, NOTHING) + total - task.reported
    return RunUsage.of(roles)


async def _as_started(worker: Worker, id: str) -> RunState:
    async for _, entry in logs.entries(worker.store, run_key(id)):
        for record in entry.records:
            if isinstance(record, Started):
                return RunState(id, record, entry.at)
    raise NotFound(f"there is no run {id}")


async def _up_to_date(worker: Worker, key: str) -> Tree:
    """The tree with its unread mail counted, since a process may exit as soon as the root ends."""
    store = worker.store

    async def version() -> list[int]:
        return [each.version for each in await store.get([key], worker.clock())]

    for _ in range(_TRIES):
        before = await version()
        tree, mail = Tree(key, await logs.whole(store, key)), await store.inbox(key)
        for _, data in mail.rows:
            if isinstance(message := decode_message(data, key), Spend):
                tree.count(message)
        if mail.more:  # A store shows only the oldest messages.
            await ask(worker, key, Visit())
        # If it took mail meanwhile, that is missing. A busy tree is read again soon anyway.
        if await version() == before:
            break
    return tree
