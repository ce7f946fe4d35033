"""Looking up the versions of workflows."""

from collections.abc import Iterable

import msgspec

from ripresa.core.checkpoint.workflow import Version, Workflow
from ripresa.core.turn import Published
from ripresa.protocol.instances import key_of
from ripresa.store.contract import Store
from ripresa.util.cache import Cache
from ripresa.worker import logs

_CACHED_CHILDREN = 4096


async def load(store: Store, name: str) -> Workflow:
    key = key_of("workflow", name)
    return Workflow(key, await logs.whole(store, key))


async def versions(store: Store, name: str) -> list[Version]:
    return list((await load(store, name)).versions.values())


async def find(store: Store, reference: str, now: float) -> Version | None:
    """Look up "name" for the latest version, or "name@2" for a given one."""
    name, pinned, number = reference.partition("@")
    if pinned:
        return next((v for v in await versions(store, name) if str(v.version) == number), None)
    return next(iter(await latest(store, [name], now)), None)


async def latest(store: Store, names: Iterable[str], now: float) -> list[Version]:
    # The head has a copy of the latest version, which saves reading the whole log.
    found = await store.get([key_of("workflow", name) for name in names], now)
    return [msgspec.json.decode(each.head.summary, type=Version) for each in found]


class Resolver:
    """Chooses the code for a run that is started by name from within the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # By the child's name, the version of its instance, and the parent's source.
        self._children: Cache[tuple[str, int, str], Published] = Cache(_CACHED_CHILDREN)

    async def resolve(self, reference: str, parent: str, now: float) -> Published | None:
        if parent and "@" not in reference:
            return await self._child(reference, parent, now)
        version = await find(self._store, reference, now)
        return None if version is None else version.published

    async def _child(self, name: str, parent: str, now: float) -> Published | None:
        found = await self._store.get([key_of("workflow", name)], now)
        if not found:
            return None
        case = (name, found[0].version, parent)
        if known := self._children.get(case):
            return known
        chosen = (await load(self._store, name)).child_for(parent)
        return chosen and self._children.put(case, chosen)
