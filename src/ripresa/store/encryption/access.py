"""Decides from the marker whether this process's keys may read and write, and keeps it up to date.

A key joins the marker when it is first used to write. So opening a store changes nothing, and a
command that only reads cannot lock the workers out by accident.
"""

import asyncio
from typing import get_args

from msgspec.structs import replace

from ripresa.protocol.errors import MissingKey, StoreError
from ripresa.protocol.instances import Kind
from ripresa.store.contract import Query, Store, StoredInstance
from ripresa.store.encryption.keys import Keyring
from ripresa.store.encryption.marker import MARKER_KEY, TRUST_SECONDS, Marker, MarkerWatch
from ripresa.store.encryption.names import ClearNames, Names, new_naming_key
from ripresa.store.encryption.records import Records
from ripresa.util.environment import KEYS_VARIABLE

_NAMING_KEY = "the store's naming key"
# The extra time is for a write that began just before its process stopped trusting the marker.
_NOTICE_SECONDS = TRUST_SECONDS + 0.1
_RUNNING_CHECKED = 1000


class Access:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._watch = MarkerWatch(store)
        self._names: Names | None = None
        self._joining = asyncio.Lock()
        self._writer: Records | None = None
        self._writer_is_for: Marker | None = None

    @property
    def has_plaintext(self) -> bool:
        """Whether the store is encrypted, but may still have data from before that."""
        marker = self._watch.marker
        return marker is not None and marker.has_plaintext

    async def reader(self) -> Records:
        """What decrypts the store. It is not for writing."""
        marker = await self._watch.refresh()
        if marker is None:
            return Records(self._keyring, ClearNames(), self._keyring.ids[0], True)
        return self._records(marker, self._keyring.ids[0])

    async def writer(self) -> Records:
        """What encrypts for the store, once every other process knows of the key that it uses."""
        marker = await self._watch.refresh()
        if self._writer is None or marker is not self._writer_is_for:
            async with self._joining:
                if self._writer is None or self._watch.marker is not self._writer_is_for:
                    return await self._join()
        return self._writer

    async def require_every_key(self) -> None:
        if marker := await self._watch.refresh():
            require_every_key(marker, self._keyring)

    async def require_a_key_to_write(self) -> None:
        if marker := await self._watch.refresh():
            self._key_to_write(marker)

    async def retire_other_keys(self) -> str:
        """Make every process encrypt with this one's first key, and return that key's id."""
        id = self._keyring.ids[0]
        await self.writer()
        while marker := await self._watch.reread():
            require_every_key(marker, self._keyring)
            added = self._with_key(marker, id)
            retired = tuple(sorted({*marker.retired, *marker.needed} - {id}))
            if await self._watch.replace(marker, replace(added, retired=retired)):
                break
        await asyncio.sleep(_NOTICE_SECONDS)
        return id

    async def expect_plaintext(self) -> None:
        """Make every process accept plaintext again, so that it can be encrypted."""
        while (marker := await self._watch.reread()) and not marker.has_plaintext:
            await self._watch.replace(marker, replace(marker, has_plaintext=True))
            await asyncio.sleep(_NOTICE_SECONDS)

    async def require_only_key(self, id: str) -> Marker:
        """Return the marker, provided that no other key has come into use."""
        marker = await self._watch.reread()
        if marker is None or {*marker.needed} - {*marker.retired} != {id}:
            raise StoreError(
                f"another process began to encrypt with a key other than {id} meanwhile; give"
                " every process the same first key, and run the command again"
            )
        return marker

    async def forget_other_keys(self) -> None:
        """Record that all data is under the first key, so that no other is needed."""
        id = self._keyring.ids[0]
        while True:
            marker = await self.require_only_key(id)
            naming_key = self._keyring.decrypt(marker.naming_key, _NAMING_KEY)
            naming_key = self._keyring.encrypt(id, naming_key, _NAMING_KEY)
            final = replace(marker, needed=(id,), naming_key=naming_key, has_plaintext=False)
            if await self._watch.replace(marker, final):
                return

    async def _join(self) -> Records:
        """Put the key that this process writes with in the marker, unless it is there already."""
        while True:
            marker = self._watch.marker
            if marker is None:
                await self._mark()
            elif (id := self._key_to_write(marker)) not in marker.needed:
                require_every_key(marker, self._keyring)
                if await self._watch.replace(marker, self._with_key(marker, id)):
                    await asyncio.sleep(_NOTICE_SECONDS)
            else:
                # Another process may have added the key a moment ago.
                left = marker.key_added_at + _NOTICE_SECONDS - self._store.now()
                await asyncio.sleep(min(max(left, 0), _NOTICE_SECONDS))
                self._writer = self._records(marker, id)
                self._writer_is_for = marker
                return self._writer

    async def _mark(self) -> None:
        """Make a plain store an encrypted one."""
        held, samples = await self._held_instance(), await self._one_of_each_kind()
        if await self._watch.reread() is not None:
            return
        if self._names is not None or any(each.head.sealed for each in samples):
            # A new naming key would not find the entities that are stored, so they would seem new.
            raise StoreError(f"the store is damaged: it is encrypted, but has lost {MARKER_KEY}")
        # A process with keys marks the store before it holds anything. So this holder has none,
        # and once the store was marked it could not record the steps that it is running.
        if held:
            raise StoreError(
                f"the store cannot be encrypted yet: a process without {KEYS_VARIABLE} is running"
                f" {held}. Restart that process with the keys"
            )
        marker = new_marker(self._keyring, self._store.now())
        if await self._watch.replace(None, marker):
            await asyncio.sleep(_NOTICE_SECONDS)
            if not await self._one_of_each_kind():
                await self._watch.replace(marker, replace(marker, has_plaintext=False))

    async def _held_instance(self) -> str | None:
        kinds: tuple[Kind, ...] = ("run", "entity")
        for kind in kinds:
            query = Query(kind=kind, statuses=["running"], limit=_RUNNING_CHECKED)
            for each in await self._store.search(query, self._store.now()):
                if each.holder is not None:
                    return each.key
        return None

    async def _one_of_each_kind(self) -> list[StoredInstance]:
        queries = [Query(kind=kind, limit=1) for kind in get_args(Kind) if kind != "store"]
        now = self._store.now()
        return [each for query in queries for each in await self._store.search(query, now)]

    def _with_key(self, marker: Marker, id: str) -> Marker:
        if id in marker.needed:
            return marker
        return replace(marker, needed=(*marker.needed, id), key_added_at=self._store.now())

    def _key_to_write(self, marker: Marker) -> str:
        """The first key; or if that is retired, the one that has replaced it."""
        ids = self._keyring.ids
        for id in (ids[0], *reversed(marker.needed)):
            if id in ids and id not in marker.retired:
                return id
        raise _missing_key(marker, self._keyring)

    def _records(self, marker: Marker, id: str) -> Records:
        # The naming key never changes, but a rotation may put it under a key that is missing here.
        if self._names is None:
            require_every_key(marker, self._keyring)
            self._names = records_of(marker, self._keyring, id).names
        return Records(self._keyring, self._names, id, marker.has_plaintext)


def new_marker(keyring: Keyring, now: float) -> Marker:
    id = keyring.ids[0]
    return Marker((id,), (), keyring.encrypt(id, new_naming_key(), _NAMING_KEY), True, now)


def records_of(marker: Marker, keyring: Keyring, id: str) -> Records:
    names = Names(keyring.decrypt(marker.naming_key, _NAMING_KEY))
    return Records(keyring, names, id, marker.has_plaintext)


def require_every_key(marker: Marker, keyring: Keyring) -> None:
    if not set(marker.needed) <= set(keyring.ids):
        raise _missing_key(marker, keyring)


def _missing_key(marker: Marker, keyring: Keyring) -> MissingKey:
    missing = " and the key ".join(id for id in marker.needed if id not in keyring.ids)
    return MissingKey(
        f"the store is encrypted with the key {missing}, which {KEYS_VARIABLE} lacks (it has"
        f" {', '.join(keyring.ids)}). Add what is missing, and start this process again"
    )
