"""Dumps a whole SQLite store, and loads one."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ripresa.store.contract import PAGE_ROWS
from ripresa.store.sql_transfer import Batch, wake_time
from ripresa.store.sqlite import schema, writes

_INSTANCES = """SELECT 'instances', key, head, version, wake_at, owner IS NOT NULL, log_length
    FROM instances ORDER BY key"""
_ENTRIES = "SELECT 'log', key, entry, 0, 0, 0, 0 FROM log WHERE key = ? ORDER BY position"
_MESSAGES = """SELECT 'inbox', key, message, 0, 0, 0, 0 FROM inbox
    WHERE key NOT GLOB 'worker/*' ORDER BY id"""


def snapshot(path: Path) -> sqlite3.Connection:
    """Copy the store to a private temporary database, which goes when it is closed.

    While a reader is open the WAL cannot be reset, and it grows with every commit. Reading from a
    copy keeps that time short, however slowly the dump is read.
    """
    copy = sqlite3.connect("", check_same_thread=False)
    try:
        with closing(schema.connect(path)) as source:
            source.backup(copy)  # in one step, so that commits do not make it start again
    except BaseException:
        copy.close()
        raise
    return copy


async def rows(copy: sqlite3.Connection) -> AsyncIterator[tuple[Any, ...]]:
    """The rows that `sql_transfer.dumped` takes."""
    count = 0
    for instance in copy.execute(_INSTANCES):
        yield instance
        for entry in copy.execute(_ENTRIES, (instance[1],)):
            yield entry
        if (count := count + 1 + instance[-1]) > PAGE_ROWS:
            count = 0
            await asyncio.sleep(0)  # a worker may share this loop
    for message in copy.execute(_MESSAGES):
        yield message


def insert(batch: Batch, db: sqlite3.Connection) -> None:
    instances = [
        writes.new_row(each.key, each.version, None, wake_time(each), each.head, blob, log_length)
        for each, blob, log_length in batch.instances
    ]
    db.executemany(writes.INSERT, instances)
    db.executemany("INSERT INTO log (key, entry) VALUES (?, ?)", batch.entries)
    writes.send(batch.messages, 0.0, db)
