"""Moves an instance from before the store had a key to its hidden name, while workers use it.

No commit changes two instances. But the commit that deletes the old one can send its contents to
the new one's inbox, as a snapshot, and the commit that creates the new one consumes that message.
So a move happens exactly once, and any process can finish one that another has begun.

Every process finishes the move before it touches the instance or sends to it. The old instance
therefore never changes, and its messages arrive ahead of any new ones.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head, kind_of
from ripresa.store.contract import ABSENT, Commit, Store, StoredInstance
from ripresa.store.encryption.access import Access
from ripresa.store.encryption.names import is_of_hidden_kind
from ripresa.store.encryption.records import Records

_SNAPSHOT_PREFIX = b"\xc1snapshot"
_REMEMBERED = 100_000
_KINDS_WITHOUT_TURNS = frozenset({"source", "interface", "token", "store"})


class _Snapshot(Struct, array_like=True):
    version: int
    head: Head
    entries: list[bytes]


def is_snapshot(message: bytes) -> bool:
    return message.startswith(_SNAPSHOT_PREFIX)


def takes_turns(key: str) -> bool:
    return kind_of(key) not in _KINDS_WITHOUT_TURNS


class Renamer:
    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access
        self._moved: set[str] = set()

    async def ensure_moved(self, keys: Iterable[str]) -> None:
        for key in [key for key in keys if is_of_hidden_kind(key)]:
            if key not in self._moved:
                await self.move(key)

    async def move(self, key: str) -> None:
        records = await self._access.writer()
        while found := await self._store.get([key], self._store.now()):
            if await self._exists(records.names.hide(key)) and await self._exists(key):
                raise StoreError(
                    f"{key} is stored twice: a process without keys created it again, in the clear"
                )
            await self._send_snapshot(records, found[0])
        await self._receive_snapshot(records, key)
        await self._forward_messages(records, key)
        if len(self._moved) >= _REMEMBERED:
            self._moved.clear()
        self._moved.add(key)

    async def _exists(self, stored_key: str) -> bool:
        return bool(await self._store.get([stored_key], self._store.now()))

    async def _send_snapshot(self, records: Records, old: StoredInstance) -> None:
        key, page = old.key, await self._store.read(old.key)
        entries = [entry for _, entry in page.rows]
        while page.more:
            page = await self._store.read(key, page.rows[-1][0])
            entries += [entry for _, entry in page.rows]
        data = msgspec.msgpack.encode(_Snapshot(old.version, old.head, entries))
        encrypted = records.keyring.encrypt(records.key_id, data, f"the snapshot of {key}")
        sends = [(records.names.hide(key), _SNAPSHOT_PREFIX + encrypted)]
        await self._store.commit([Commit(key, old.version, ABSENT, None, sends=sends)])

    async def _receive_snapshot(self, records: Records, key: str) -> None:
        hidden = records.names.hide(key)
        for position, message in (await self._store.inbox(hidden)).rows:
            if not is_snapshot(message):
                continue
            encrypted = message.removeprefix(_SNAPSHOT_PREFIX)
            data = records.keyring.decrypt(encrypted, f"the snapshot of {key}")
            old = msgspec.msgpack.decode(data, type=_Snapshot)
            # The store does not tell an instance's timer. A turn at once sets it again.
            wake_at = 0.0 if takes_turns(key) else None
            create = Commit(
                key, ABSENT, old.version, old.head, old.entries, [position], wake_at=wake_at
            )
            await self._store.commit([records.encrypt_commit(create)])

    async def _forward_messages(self, records: Records, key: str) -> None:
        hidden = records.names.hide(key)
        while rows := (await self._store.inbox(key)).rows:
            consumed = [position for position, _ in rows]
            sends = [(hidden, records.encrypt_message(key, message)) for _, message in rows]
            await self._store.commit([Commit(key, ABSENT, ABSENT, None, (), consumed, sends)])
