"""From a store's dump to the blocks of a backup, and back.

A block is a MessagePack array of the dump's items. Their fields are thus part of the backup format,
and may only be added to, at the end and with a default.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing

import msgspec

from ripresa.backups.layout import Encoder
from ripresa.protocol.backups import BackupInfo
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import FINISHED, kind_of
from ripresa.store.contract import Dumped, DumpedInstance, Store, first_version
from ripresa.store.encryption import under_keys
from ripresa.store.origin import ORIGIN_KEY, StoreOrigin

# A block ends with the item that takes it past this size.
_BLOCK_BYTES = 256 << 10

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Dumped]).decode


async def backup_of(store: Store, *, move: bool = False) -> AsyncGenerator[bytes, None]:
    """The bytes of a backup file. The first come only once the store has been read from."""
    encoder, taken_at = Encoder(), store.now()
    opening = encoder.opening()
    block: list[msgspec.Raw] = []
    size = runs = unfinished = 0
    async with aclosing(store.dump()) as items:
        async for item in under_keys(items):
            if isinstance(item, DumpedInstance) and kind_of(item.key) == "run":
                runs += 1
                unfinished += item.head.status not in FINISHED
            block.append(msgspec.Raw(data := _encode(item)))
            size += len(data)
            if size > _BLOCK_BYTES:
                # In a server, the thread lets the runs and requests on this event loop go on.
                yield opening + await asyncio.to_thread(encoder.block, _encode(block))
                opening, block, size = b"", [], 0
    info = BackupInfo(taken_at, move, runs, unfinished)
    yield opening + encoder.block(_encode(block)) + encoder.closing(info)


async def restored(blocks: Iterable[bytes], now: float, move: bool) -> AsyncIterator[Dumped]:
    """The items for `load`. They are those of the dump, but for the store's origin."""
    restores = 0
    for block in blocks:
        try:
            items = _decode(block)
        except msgspec.DecodeError as error:
            raise Refused(f"the backup holds an item that cannot be read: {error}") from None
        for item in items:
            if isinstance(item, DumpedInstance) and item.key == ORIGIN_KEY:
                restores = StoreOrigin.of(item.head).restores
            else:
                yield item
        await asyncio.sleep(0)  # A store may never suspend, and Ctrl-C has to get through.
    origin = StoreOrigin(restores if move else restores + 1)
    if origin.restores:
        yield DumpedInstance(ORIGIN_KEY, first_version(now), origin.head(now))
