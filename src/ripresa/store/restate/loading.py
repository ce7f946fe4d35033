"""Loads a dump into all the shards, whole or not at all.

Each shard is closed to other requests first, which it allows only if it is empty. The load counts
once the first shard has agreed to keep it. If the loader dies, the next process to find a shard
closed asks the first shard what was decided, and has the others do the same.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterable
from contextlib import suppress

from ripresa.protocol.errors import Refused, StoreError
from ripresa.store.contract import LEASE_SECONDS, Dumped, DumpedInstance
from ripresa.store.restate import wire
from ripresa.store.restate.link import Link
from ripresa.store.restate.presence import Presence
from ripresa.store.restate.wire import FIRST_SHARD, PART_BYTES, SHARDS

_OTHER_SHARDS = [shard for shard in SHARDS if shard != FIRST_SHARD]
_BYTES_PER_ITEM = 1000


class Loader:
    def __init__(self, link: Link, presence: Presence) -> None:
        self._link = link
        self._presence = presence

    async def load(self, items: AsyncIterable[Dumped]) -> None:
        link, loader = self._link, f"loader-{os.urandom(8).hex()}"
        await self._presence.renew(loader, link.now())
        renewing = link.spawn(self._keep_renewing(loader))
        try:
            for shards in ([FIRST_SHARD], _OTHER_SHARDS):
                begun = await link.ask_each(dict.fromkeys(shards, wire.BeginLoad(loader)), bool)
                if not all(begun.values()):
                    raise Refused(f"{link.location} is not empty")
            await self._fill(loader, items)
            if not await self._end(loader, keep=True):
                raise self._given_up()
        except BaseException:
            with suppress(StoreError):
                await self._end(loader, keep=False)
            raise
        finally:
            renewing.cancel()
            with suppress(StoreError):
                await self._presence.leave(loader)

    async def clear_up(self, loader: str) -> None:
        """Finish or undo a load, if its loader has died."""
        if loader and await self._presence.dead_among([loader], self._link.now()):
            await self._end(loader, keep=False)

    async def _fill(self, loader: str, items: AsyncIterable[Dumped]) -> None:
        batches, size = defaultdict[int, list[Dumped]](list), 0

        async def send() -> None:
            fills = {shard: wire.Fill(loader, batch) for shard, batch in batches.items()}
            if not all((await self._link.ask_each(fills, bool)).values()):
                raise self._given_up()
            batches.clear()

        async for item in items:
            batches[wire.shard_of(item.key)].append(item)
            data = wire.encode(item) if isinstance(item, DumpedInstance) else item.data
            if (size := size + _BYTES_PER_ITEM + len(data)) > PART_BYTES:
                await send()
                size = 0
        await send()

    async def _end(self, loader: str, keep: bool) -> bool:
        kept = await self._link.ask(FIRST_SHARD, wire.EndLoad(loader, keep), bool)
        await self._link.ask_each(dict.fromkeys(_OTHER_SHARDS, wire.EndLoad(loader, kept)), bool)
        return kept

    async def _keep_renewing(self, loader: str) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 6)
            with suppress(StoreError):
                await self._presence.renew(loader, self._link.now())

    def _given_up(self) -> StoreError:
        return StoreError(f"the load into {self._link.location} stalled, and has been undone")
