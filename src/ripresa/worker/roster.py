"""Where serving workers publish their `WorkerInfo`, and how any process reads it.

A worker's info is the one message in the inbox "worker/ID/info". Every store treats that as it does
the worker's other inbox: it is never claimed, it is left out of dumps, and it is deleted once the
worker is gone. Like any message, it is encrypted if the store is.
"""

import asyncio
from collections.abc import Iterable

import msgspec

from ripresa.protocol.checksums import sealed, unsealed
from ripresa.protocol.errors import Fenced, StoreError, Unreachable
from ripresa.protocol.instances import key_of
from ripresa.protocol.workers import WorkerInfo
from ripresa.store.contract import ABSENT, Commit, Store


def info_key(worker: str) -> str:
    return key_of("worker", f"{worker}/info")


async def replacement(store: Store, worker: str, info: WorkerInfo | None) -> Commit:
    """The commit that replaces what a worker has published, or with no `info` removes it."""
    key = info_key(worker)
    earlier = [position for position, _ in (await store.inbox(key)).rows]
    sends = [] if info is None else [(key, sealed(msgspec.msgpack.encode(info)))]
    return Commit(key, ABSENT, ABSENT, None, consumed=earlier, sends=sends)


async def serving_workers(store: Store, now: float) -> list[WorkerInfo]:
    """The live workers that have published their info. One that does not serve publishes none."""
    return await published(store, await store.live_workers(now))


async def published(store: Store, workers: Iterable[str]) -> list[WorkerInfo]:
    """The info of those among these workers that have published any."""
    found = await asyncio.gather(*(_read(store, each) for each in workers))
    return [info for info in found if info is not None]


async def _read(store: Store, worker: str) -> WorkerInfo | None:
    try:
        rows = (await store.inbox(info_key(worker))).rows
    except (Fenced, Unreachable):
        raise
    except StoreError:
        # It is under a key that has just been retired, and its worker will soon write it again.
        return None
    try:
        return msgspec.msgpack.decode(unsealed(rows[-1][1]), type=WorkerInfo) if rows else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the inbox of {info_key(worker)} is damaged: {error}") from None
