"""Turns the rows of a SQL store into the items of a dump, and those items into rows again."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from ripresa.protocol.errors import Refused
from ripresa.store.contract import (
    PAGE_BYTES,
    PAGE_ROWS,
    Dumped,
    DumpedEntry,
    DumpedInstance,
    DumpedMessage,
)
from ripresa.store.heads import decode_head, encode_head
from ripresa.store.sql import check_log_length

# Whether the store has anything that a dump would have. 'worker0' sorts after every 'worker/...'.
HAS_CONTENTS = """SELECT EXISTS (SELECT 1 FROM instances)
    OR EXISTS (SELECT 1 FROM inbox WHERE key < 'worker/' OR key >= 'worker0')"""


def not_empty(store: object) -> Refused:
    return Refused(f"cannot load into the store {store}: it is not empty")


async def dumped(rows: AsyncIterable[tuple[Any, ...]]) -> AsyncGenerator[Dumped, None]:
    """The items for rows of (table, key, data, version, wake_at, held, log_length).

    The length of each log is checked, so that a backup cannot hide damage.
    """
    last, found, written = "", 0, 0
    async for table, key, data, version, wake_at, held, log_length in rows:
        if table == "log":
            found += 1
            yield DumpedEntry(key, data)
        elif table == "inbox":
            yield DumpedMessage(key, data)
        else:
            check_log_length(last, found, written)
            last, found, written = key, 0, log_length
            yield DumpedInstance(key, version, decode_head(data, key), wake_at, bool(held))
    check_log_length(last, found, written)


@dataclass(slots=True)
class Batch:
    """A part of a dump that is small enough to keep in memory."""

    # Each instance comes with its encoded head and the length of its log.
    instances: list[tuple[DumpedInstance, bytes, int]] = field(default_factory=list)
    entries: list[tuple[str, bytes]] = field(default_factory=list)
    messages: list[tuple[str, bytes]] = field(default_factory=list)


async def batches(items: AsyncIterable[Dumped]) -> AsyncIterator[Batch]:
    """Split a dump into batches. An instance is in the batch in which its log ends."""
    batch, rows, size = Batch(), 0, 0
    last: DumpedInstance | None = None
    head, log_length = b"", 0
    async for item in items:
        if isinstance(item, DumpedInstance):
            if last is not None:
                batch.instances.append((last, head, log_length))
            last, head, log_length = item, encode_head(item.head), 0
            size += len(head)
        elif isinstance(item, DumpedMessage):
            batch.messages.append((item.key, item.data))
            size += len(item.data)
        elif last is not None and item.key == last.key:
            batch.entries.append((item.key, item.data))
            size += len(item.data)
            log_length += 1
        else:
            raise Refused(f"the dump has an entry of {item.key} that does not follow its instance")
        rows += 1
        if rows == PAGE_ROWS or size > PAGE_BYTES:
            yield batch
            batch, rows, size = Batch(), 0, 0
    if last is not None:
        batch.instances.append((last, head, log_length))
    yield batch


def wake_time(instance: DumpedInstance) -> float | None:
    """An instance that was held is due at once, as it is when its holder dies."""
    return 0.0 if instance.held else instance.wake_at
