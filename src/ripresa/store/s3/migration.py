"""Brings a store of format 1 up to date, each time that one is opened.

Format 1 had one table of timers for all instances, `d time key`, and marked a held instance only by
a time of 0. Each write here moves some timers out of that table, so after a crash the next process
carries on with those that are left. The lease keeps every other process out meanwhile.
"""

import asyncio

from msgspec.structs import replace

from ripresa.protocol.errors import StoreError
from ripresa.store.s3 import layout
from ripresa.store.s3.database import Database
from ripresa.store.s3.layout import Record, Route, encode

_OLD_TIMERS = b"d"
_ROWS_AT_ONCE = 1000


async def move_timers(database: Database) -> None:
    async for rows in database.pages(_OLD_TIMERS, _ROWS_AT_ONCE):
        changes: dict[bytes, bytes | None] = {}
        for moved in await asyncio.gather(*(_move(database, *row) for row in rows)):
            changes.update(moved)
        await database.write_much(changes)


async def _move(database: Database, row_key: bytes, value: bytes) -> dict[bytes, bytes | None]:
    key, record_key = row_key[9:].decode(), layout.RECORDS + row_key[9:]
    if (data := await database.get(record_key)) is None:
        raise StoreError(f"the head of {key} is damaged: it is missing, though it has a timer")
    record = layout.decode(data, Record, f"the head of {key}")
    at = layout.decode(value, float, f"the timer of {key}")
    changes = {row_key: None, layout.timer_key(Route.of(record.head), at, key): value}
    if at == 0:
        changes[record_key] = encode(replace(record, wake_at=None, held=True))
    return changes
