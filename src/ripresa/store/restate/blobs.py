"""Values that are too large for a request are sent separately, in chunks."""

import os
from collections.abc import Sequence

from ripresa.store.restate import wire
from ripresa.store.restate.link import Link
from ripresa.store.restate.wire import Blob, Value

INLINE_BYTES = 64 << 10

_CHUNK_BYTES = 1 << 20
_COMMIT_BYTES = 8 << 20


class Gone(Exception):
    """The entry, message or head that had this value was deleted while it was being read."""


class Uploads:
    """The large values of one commit. Its shard deletes them later unless the commit applies."""

    def __init__(self, link: Link, shard: int) -> None:
        self.blobs: list[Blob] = []
        self.inline_bytes = 0
        self._link = link
        self._shard = shard
        self._chunks: list[wire.Upload] = []

    def value(self, data: bytes) -> Value:
        # Tiny values always stay inline, because a reference to a blob takes about 50 bytes too.
        if len(data) <= (INLINE_BYTES if self.inline_bytes < _COMMIT_BYTES else 100):
            self.inline_bytes += len(data)
            return data
        starts = range(0, len(data), _CHUNK_BYTES)
        blob = Blob(self._shard, os.urandom(12).hex(), len(starts))
        self.blobs.append(blob)
        self._chunks += [
            wire.Upload(blob, index, data[at : at + _CHUNK_BYTES])
            for index, at in enumerate(starts)
        ]
        return blob

    async def finish(self) -> None:
        channel = self._link.channels[self._shard]
        await self._link.results([channel.change(each, len(each.chunk)) for each in self._chunks])
        self._chunks = []


async def download(link: Link, value: Value) -> bytes:
    if isinstance(value, bytes):
        return value
    chunks: Sequence[bytes | None] = [
        await link.ask(value.shard, wire.Download(value, index), bytes | None)  # type: ignore[arg-type]
        for index in range(value.chunks)
    ]
    if None in chunks:
        raise Gone
    return b"".join(filter(None, chunks))
