"""Looking up published workflows."""

import msgspec

from ripresa.core.checkpoint.workflow import Version, Workflow
from ripresa.protocol.instances import key_of
from ripresa.store.contract import Store
from ripresa.worker import logs


async def versions(store: Store, name: str) -> list[Version]:
    key = key_of("workflow", name)
    return list(Workflow(key, await logs.whole(store, key)).versions.values())


async def find(store: Store, reference: str, now: float) -> Version | None:
    """Look up "name" for the latest version, or "name@2" for a given one."""
    name, pinned, number = reference.partition("@")
    if pinned:
        return next((v for v in await versions(store, name) if str(v.version) == number), None)
    # The head has a copy of the latest version, which saves reading the whole log.
    found = await store.get([key_of("workflow", name)], now)
    return msgspec.json.decode(found[0].head.summary, type=Version) if found else None
