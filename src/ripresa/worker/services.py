"""A worker's implementation of the `Services` that built-in handlers are given."""

import asyncio
from collections.abc import Callable, Collection, Container
from pathlib import Path

from msgspec import Struct, field

from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Rewound, Settled
from ripresa.protocol.limits import Limits
from ripresa.protocol.policy import Policy
from ripresa.protocol.values import Json
from ripresa.store.contract import Store
from ripresa.worker import logs
from ripresa.worker.residents import Residents


class WorkerServices(Struct, frozen=True):
    limits: Limits
    policies: tuple[Policy, ...]
    redact: Callable[[str], str]
    _secrets: Callable[[], list[str]]
    _handlers: Container[str]
    _store: Store
    _clock: Callable[[], float]
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    residents: Residents = field(default_factory=Residents)

    @property
    def store_folder(self) -> Path | None:
        path = getattr(self._store, "path", None)
        return Path(path).absolute().parent if path else None

    @property
    def secrets(self) -> list[str]:
        return self._secrets()

    def has_capability(self, name: str) -> bool:
        return name in self._handlers

    async def entity_state(self, key: str) -> Json:
        return EntityInstance(key, await logs.whole(self._store, key)).state

    def entity_states(self, keys: Collection[str]) -> dict[str, Json]:
        return asyncio.run_coroutine_threadsafe(self._existing_states(keys), self._loop).result()

    async def is_retried(self, run_id: str) -> bool:
        log = await logs.whole(self._store, key_of("run", run_id))
        for record in (record for entry in reversed(log) for record in reversed(entry.records)):
            if isinstance(record, Rewound | Settled):
                return isinstance(record, Rewound)
        return False

    async def _existing_states(self, keys: Collection[str]) -> dict[str, Json]:
        found = await self._store.get(keys, self._clock())
        return {each.key: await self.entity_state(each.key) for each in found}
