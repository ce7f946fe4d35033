"""Reads a snapshot of the whole store as the items of a dump, a few megabytes at a time.

Instances lie in the order of their keys, and logs in the order of their creation. To look up each
log would take a request for every instance. So the instances are first sorted into the order of
their logs, in a temporary file, and then the rows are read once from front to back.
"""

import sqlite3
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import kind_of
from ripresa.store.contract import Dumped, DumpedEntry, DumpedInstance, DumpedMessage
from ripresa.store.s3 import layout
from ripresa.store.s3.database import Database, Snapshot
from ripresa.store.s3.layout import Record, RowRange

_RECORDS_AT_ONCE = 1000
_ROWS_AT_ONCE = 4000
_BYTES_AT_ONCE = 4 << 20


class _Owner(NamedTuple):
    """An instance, an inbox or a dropped log, with the rows that it owns."""

    span: RowRange | None
    key: str = ""  # This is empty if the rows are left out of the dump.
    instance: DumpedInstance | None = None


class _Piece(NamedTuple):
    """As many of an owner's rows as may be read at once."""

    owner: _Owner
    span: RowRange
    positions: range


async def items(
    database: Database, snapshot: Snapshot, claimed: Collection[str]
) -> AsyncIterator[Dumped]:
    """`claimed` has the keys that workers held at the snapshot, which a claim does not write."""
    try:
        # SQLite keeps a database with no name in a private file, which goes when it is closed.
        with closing(sqlite3.connect("")) as sorter:
            sorter.execute("CREATE TABLE owners (id INTEGER PRIMARY KEY, key BLOB, value BLOB)")
            for table in (layout.RECORDS, layout.INBOXES, layout.TRASH):
                async for rows in database.pages(table, _RECORDS_AT_ONCE, snapshot):
                    await database.check()
                    for row in rows:
                        owner = _owner(*row, claimed)
                        if owner.span is not None:
                            values = (owner.span.id, *row)
                            sorter.execute("INSERT INTO owners VALUES (?, ?, ?)", values)
                        elif owner.instance is not None:
                            yield owner.instance
            in_order = sorter.execute("SELECT key, value FROM owners ORDER BY id")
            for window in _windows(_owner(key, value, claimed) for key, value in in_order):
                await database.check()
                for item in await _read(database, snapshot, window):
                    yield item
    except sqlite3.Error as error:
        raise StoreError(f"cannot write the temporary file that a dump needs: {error}") from None


def _owner(row_key: bytes, value: bytes, claimed: Collection[str]) -> _Owner:
    if row_key.startswith(layout.TRASH):
        return _Owner(layout.decode(value, RowRange, "a dropped log"))
    key = row_key[1:].decode()
    if row_key.startswith(layout.INBOXES):
        inbox = layout.decode(value, RowRange, f"the inbox of {key}")
        return _Owner(inbox, "" if kind_of(key) == "worker" else key)
    record = layout.decode(value, Record, f"the head of {key}")
    held = record.held or key in claimed
    instance = DumpedInstance(key, record.version, record.head, record.wake_at, held)
    return _Owner(record.log, key, instance)


def _windows(owners: Iterable[_Owner]) -> Iterator[list[_Piece]]:
    """Cut the rows into stretches that fit in memory, and that have no unwanted rows inside."""
    window: list[_Piece] = []
    count = size = 0
    for owner in owners:
        if (span := owner.span) is None or not owner.key:
            yield window
            window, count, size = [], 0, 0
            continue
        step = max(1, min(_ROWS_AT_ONCE, _BYTES_AT_ONCE // (span.largest + 1)))
        for first in range(span.first, span.end, step):
            positions = range(first, min(first + step, span.end))
            window.append(_Piece(owner, span, positions))
            count, size = count + len(positions), size + len(positions) * span.largest
            if count >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
                yield window
                window, count, size = [], 0, 0
    yield window


async def _read(database: Database, snapshot: Snapshot, window: list[_Piece]) -> list[Dumped]:
    if not window:
        return []
    start = window[0].span.row_key(window[0].positions.start)
    end = window[-1].span.row_key(window[-1].positions.stop)
    count = sum(len(piece.positions) for piece in window)
    size = sum(len(piece.positions) * piece.span.largest for piece in window)
    rows = {key: data async for key, data in database.scan(start, end, count + 1, size, snapshot)}
    found: list[Dumped] = []
    for (_, key, instance), span, positions in window:
        if instance is not None and positions.start == span.first:
            found.append(instance)
        for position in filter(span.__contains__, positions):
            if (data := rows.get(span.row_key(position))) is None:
                what = "inbox" if instance is None else "log"
                raise StoreError(f"the {what} of {key} is damaged: a part of it is missing")
            found.append(DumpedMessage(key, data) if instance is None else DumpedEntry(key, data))
    return found
