"""Dumps a whole Postgres store, and loads one."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

import psycopg

from ripresa.protocol.instances import kind_of
from ripresa.store import sql, sql_transfer
from ripresa.store.contract import PAGE_BYTES, PAGE_ROWS, Dumped, group_of, is_new
from ripresa.store.postgres.address import Address
from ripresa.store.postgres.schema import SORT_MAIL
from ripresa.store.postgres.session import explained, session
from ripresa.store.postgres.wire import labels_of, raw, text

# WITH HOLD makes the server copy the rows to a temporary file and end the transaction. An open one
# would keep vacuum from cleaning up after the workers for as long as the dump was being read.
_DECLARE = """DECLARE dump NO SCROLL CURSOR WITH HOLD FOR
    SELECT part.* FROM instances, LATERAL (
        SELECT 'instances', key, head, version, wake_at, owner IS NOT NULL, log_length
        UNION ALL
        (SELECT 'log', key, entry, 0, 0, false, 0 FROM log
            WHERE key = instances.key ORDER BY position)
    ) AS part
    UNION ALL (
        SELECT 'inbox', key, message, 0, 0, false, 0 FROM inbox
        WHERE key < 'worker/' OR key >= 'worker0' ORDER BY inbox.key, id
    )"""
_PAGE = f"SELECT * FROM dump_page('dump', {PAGE_ROWS}, {PAGE_BYTES})"

# The columns that a load fills, with their types.
_COLUMNS = {
    "instances": {
        "key": "bytea",
        "version": "int8",
        "wake_at": "float8",
        "is_due": "bool",
        "kind": "text",
        "name": "bytea",
        "status": "text",
        "tier": "text",
        "waits": "text",
        "created_at": "float8",
        "updated_at": "float8",
        "log_length": "int8",
        "head": "bytea",
        "priority": "int8",
        "turn_group": "bytea",
        "needs": "bytea",
        "is_new": "bool",
        "labels": "bytea[]",
    },
    "labels": {"label": "bytea", "status": "text", "created_at": "float8", "key": "bytea"},
    "log": {"key": "bytea", "entry": "bytea"},
    "inbox": {"key": "bytea", "message": "bytea"},
}


async def dump(address: Address) -> AsyncGenerator[Dumped, None]:
    async with session(address) as db, aclosing(sql_transfer.dumped(_rows(db))) as items:
        with explained(address):
            async for item in items:
                yield item


async def load(address: Address, items: AsyncIterable[Dumped]) -> None:
    async with session(address) as db:
        with explained(address):
            await db.execute("BEGIN; LOCK TABLE instances, inbox IN EXCLUSIVE MODE")
            if await (await db.execute(sql_transfer.HAS_CONTENTS)).fetchone() != (False,):
                raise sql_transfer.not_empty(address.shown)
        async for batch in sql_transfer.batches(items):
            with explained(address):
                await _insert(db, batch)
        with explained(address):
            await db.execute(f"{SORT_MAIL}; COMMIT")


async def _rows(db: psycopg.AsyncConnection) -> AsyncIterator[tuple[Any, ...]]:
    await db.execute("SET enable_seqscan = off")  # or old statistics could scan `log` for each key
    await db.execute(_DECLARE)
    while page := await (await db.execute(_PAGE, binary=True)).fetchall():
        for row in page:
            yield row[0], text(row[1]), *row[2:]


async def _insert(db: psycopg.AsyncConnection, batch: sql_transfer.Batch) -> None:
    instances: list[tuple[object, ...]] = []
    labels: list[tuple[object, ...]] = []
    for instance, blob, log_length in batch.instances:
        key, head, wake_at = raw(instance.key), instance.head, sql_transfer.wake_time(instance)
        digests = labels_of(instance.key, head)
        labels += [(digest, head.status, head.created_at, key) for digest in digests]
        instances.append(
            (
                *(key, instance.version, wake_at, sql.is_due(head, wake_at), kind_of(instance.key)),
                *(raw(head.name), head.status, head.tier, sql.waits_of(head)),
                *(head.created_at, head.updated_at, log_length, blob),
                *(head.priority, raw(group_of(head)), raw(head.needs), is_new(head)),
                digests or None,
            )
        )
    await _copy(db, "instances", instances)
    await _copy(db, "labels", labels)
    await _copy(db, "log", [(raw(key), data) for key, data in batch.entries])
    await _copy(db, "inbox", [(raw(key), data) for key, data in batch.messages])


async def _copy(db: psycopg.AsyncConnection, table: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        statement = f"COPY {table} ({', '.join(_COLUMNS[table])}) FROM STDIN (FORMAT binary)"
        async with db.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(list(_COLUMNS[table].values()))
            for row in rows:
                await copy.write_row(row)
