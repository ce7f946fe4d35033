"""Takes a consistent copy of all the shards, while they go on working.

Restate has no snapshot across partitions. So each shard is copied through Restate's SQL, and then
whatever has changed meanwhile is copied again, in rounds. A round in which no shard has changed
shows that the copy is of one moment. To get such a round, the shards put changes off briefly.
"""

import asyncio
import os
import sqlite3
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import closing, suppress

from ripresa.protocol.errors import StoreError
from ripresa.store.contract import Dumped, DumpedEntry, DumpedInstance, DumpedMessage
from ripresa.store.heads import decode_head
from ripresa.store.restate import wire
from ripresa.store.restate.cluster import Nodes
from ripresa.store.restate.link import Link
from ripresa.store.restate.listing import LISTED, in_objects
from ripresa.store.restate.shard import records
from ripresa.store.restate.shard.records import LEDGER, OUTBOX, PART, RECORD
from ripresa.store.restate.shard.segments import SegmentedList, decode_segment
from ripresa.store.restate.wire import OBJECT_KEYS, SHARDS

_ROUNDS = 100
# The shards are paused once a round has fewer changes than this, or after this many rounds.
_FEW_NAMES = 1000
_ROUNDS_UNPAUSED = 5
_NAMES_AT_ONCE = 32


class Copy:
    """The state of some objects, in a temporary file that only this process can read."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE state (shard, name, value, PRIMARY KEY (shard, name))")

    async def scan(self, admin: Nodes, services: Iterable[str], shards: dict[str, int]) -> None:
        """Copy objects, in place of any earlier copy. `shards` numbers them by their keys."""
        self._db.executemany("DELETE FROM state WHERE shard = ?", zip(shards.values()))
        async for row in admin.rows(
            "SELECT service_key, encode(key, 'hex') AS name, value FROM state"
            f" WHERE {in_objects(services, shards)} AND key NOT LIKE '{LISTED}%'"
        ):
            name, value = bytes.fromhex(row["name"]).decode(), bytes.fromhex(row["value"])
            self.put(shards[row["service_key"]], name, value)
        for shard in shards.values():
            for name in [name for name, _ in self.under(shard, PART)]:
                whole = name.split("/", 2)[2]
                self.put(shard, whole, self.get(shard, whole) + self.get(shard, name))

    def put(self, shard: int, name: str, value: bytes) -> None:
        self._db.execute("REPLACE INTO state VALUES (?, ?, ?)", (shard, name, value))

    def get(self, shard: int, name: str) -> bytes:
        query = "SELECT value FROM state WHERE shard = ? AND name = ?"
        return bytes((self._db.execute(query, (shard, name)).fetchone() or [b""])[0])

    def under(self, shard: int, prefix: str) -> Iterator[tuple[str, bytes]]:
        """The names that start with a prefix, in order, and their values. It ends in a slash."""
        query = "SELECT name, value FROM state WHERE shard = ? AND name > ? AND name < ? ORDER BY 1"
        rows = self._db.execute(query, (shard, prefix, prefix[:-1] + "0"))
        return ((name, value) for name, value in rows if value)

    def close(self) -> None:
        self._db.close()


async def dump(link: Link) -> AsyncGenerator[Dumped, None]:
    try:
        with closing(Copy()) as copy:
            await _take(link, copy)
            for count, item in enumerate(_items(copy)):
                if not item.key.startswith("worker/"):
                    yield item
                if count % 100 == 0:  # this process may be serving shards too
                    await asyncio.sleep(0)
    except sqlite3.Error as error:
        raise StoreError(f"cannot keep a temporary copy of {link.location}: {error}") from None


async def _take(link: Link, copy: Copy) -> None:
    dump, rounds, pause = os.urandom(8).hex(), dict.fromkeys(SHARDS, 0), False
    try:
        for attempt in range(_ROUNDS):
            asks = {shard: wire.Changed(dump, round, pause) for shard, round in rounds.items()}
            changed: dict[int, list[str] | None] = await link.ask_each(asks, list[str] | None)  # type: ignore[arg-type]
            if all(rounds[shard] and names == [] for shard, names in changed.items()):
                return
            if new := {OBJECT_KEYS[shard]: shard for shard in SHARDS if rounds[shard] == 0}:
                await copy.scan(link.admin, map(link.location.service_of, new.values()), new)
            for shard, names in changed.items():
                rounds[shard] = 0 if names is None else rounds[shard] + 1
            stale = {shard: names for shard, names in changed.items() if names}
            await _copy_again(link, copy, stale)
            is_near = sum(map(len, stale.values())) < _FEW_NAMES or attempt >= _ROUNDS_UNPAUSED
            pause = is_near and min(rounds.values()) > 1
        raise StoreError(f"{link.location} changes too fast to be copied")
    finally:
        with suppress(StoreError):
            last = wire.Changed(dump, 0, is_last=True)
            await link.ask_each(dict.fromkeys(SHARDS, last), type(None))


async def _copy_again(link: Link, copy: Copy, stale: dict[int, list[str]]) -> None:
    for at in range(0, max(map(len, stale.values()), default=0), _NAMES_AT_ONCE):
        asks = {n: wire.Values(it[at : at + _NAMES_AT_ONCE]) for n, it in stale.items() if it[at:]}
        for shard, values in (await link.ask_each(asks, list[bytes])).items():
            for name, value in zip(asks[shard].names, values, strict=True):
                copy.put(shard, name, value)


def _items(copy: Copy) -> Iterator[Dumped]:
    def rows(shard: int, stored: SegmentedList | None) -> Iterator[bytes]:
        if stored is not None:
            for number in range(stored.first, stored.end):
                if segment := copy.get(shard, stored.name(number)):
                    yield from (data for _, data in decode_segment(segment))
            yield from (data for _, data in stored.tail)

    for shard in SHARDS:
        for name, value in copy.under(shard, RECORD):
            key, record = name.removeprefix(RECORD), records.decode_record(value)
            if record.head is not None:
                head, held = decode_head(record.head, key), record.holder is not None
                yield DumpedInstance(key, record.version, head, record.wake_at, held)
            yield from (DumpedEntry(key, data) for data in rows(shard, record.log))
            yield from (DumpedMessage(key, data) for data in rows(shard, record.inbox))
    # Messages that were on their way belong at the end of their inboxes.
    ledgers = {n: records.decode_ledger(it) for n in SHARDS if (it := copy.get(n, LEDGER))}
    for shard in SHARDS:
        for parcel in records.decode_outbox(it) if (it := copy.get(shard, OUTBOX)) else ():
            if parcel.number > ledgers.get(parcel.to, records.Ledger()).received.get(shard, 0):
                yield from (DumpedMessage(key, data) for key, data in parcel.mail)
