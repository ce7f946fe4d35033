"""Reads a snapshot of the whole store as the items of a dump, a few megabytes at a time."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import kind_of
from ripresa.store.contract import Dumped, DumpedEntry, DumpedInstance, DumpedMessage
from ripresa.store.s3 import layout
from ripresa.store.s3.database import Database, Snapshot
from ripresa.store.s3.layout import Record, RowRange

_RECORDS_AT_ONCE = 128
# Logs lie in the order of their creation and not of their keys, so each takes a read of its own.
# Several reads go at once, or a dump would take the object store's latency for every instance.
_READS_AT_ONCE = 32
_ROWS_AT_ONCE = 4000
_BYTES_AT_ONCE = 4 << 20


class _Rows(NamedTuple):
    """A piece of a log or an inbox, which is small enough to read at once."""

    kind: type[DumpedEntry | DumpedMessage]
    key: str
    span: RowRange


_Part: TypeAlias = DumpedInstance | _Rows


async def items(
    database: Database, snapshot: Snapshot, claimed: Collection[str]
) -> AsyncIterator[Dumped]:
    """`claimed` has the keys that workers held at the snapshot, which a claim does not write."""
    for table in (layout.RECORDS, layout.INBOXES):
        async for rows in database.pages(table, _RECORDS_AT_ONCE, snapshot):
            parts = (part for row in rows for part in _parts(*row, claimed))
            for window in _windows(parts):
                await database.check()
                reads = (_read(database, snapshot, part) for part in window)
                for found in await asyncio.gather(*reads):
                    for item in found:
                        yield item


def _parts(row_key: bytes, value: bytes, claimed: Collection[str]) -> Iterator[_Part]:
    key = row_key[1:].decode()
    if row_key.startswith(layout.RECORDS):
        record = layout.decode(value, Record, f"the head of {key}")
        held = record.held or key in claimed
        yield DumpedInstance(key, record.version, record.head, record.wake_at, held)
        yield from (_Rows(DumpedEntry, key, piece) for piece in _pieces(record.log))
    elif kind_of(key) != "worker":
        inbox = layout.decode(value, RowRange, f"the inbox of {key}")
        yield from (_Rows(DumpedMessage, key, piece) for piece in _pieces(inbox))


def _pieces(span: RowRange | None) -> Iterator[RowRange]:
    if span is not None:
        step = max(1, min(_ROWS_AT_ONCE, _BYTES_AT_ONCE // (span.largest + 1)))
        for first in range(span.first, span.end, step):
            yield RowRange(span.id, first, min(first + step, span.end), span.largest, span.gaps)


def _windows(parts: Iterable[_Part]) -> Iterator[list[_Part]]:
    """Group the parts into as many as may be in memory together."""
    window: list[_Part] = []
    reads = size = 0
    for part in parts:
        window.append(part)
        if isinstance(part, _Rows):
            span = part.span
            reads, size = reads + 1, size + (span.end - span.first) * span.largest
        if reads >= _READS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield window
            window, reads, size = [], 0, 0
    yield window


async def _read(database: Database, snapshot: Snapshot, part: _Part) -> list[Dumped]:
    if isinstance(part, DumpedInstance):
        return [part]
    kind, key, span = part
    count, start, end = span.end - span.first, span.row_key(span.first), span.row_key(span.end)
    scan = database.scan(start, end, count + 1, count * span.largest, snapshot)
    found: list[Dumped] = [kind(key, data) async for _, data in scan]
    if len(found) != sum(position in span for position in range(span.first, span.end)):
        what = "log" if kind is DumpedEntry else "inbox"
        raise StoreError(f"the {what} of {key} is damaged: a part of it is missing")
    return found
