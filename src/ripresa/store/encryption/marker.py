"""The marker: an instance that says that a store is encrypted, and under which keys.

A commit cannot depend on another instance, and reading the marker before each one would slow every
step. So a process trusts what it has read for `TRUST_SECONDS`, and a process that changes the
marker waits that long before it relies on the change.
"""

import asyncio
from math import inf

import msgspec
from msgspec import Struct

from ripresa.protocol.instances import Head, key_of
from ripresa.store.contract import ABSENT, Commit, Store, first_version
from ripresa.store.uptime import uptime

MARKER_KEY = key_of("store", "keys")
TRUST_SECONDS = 0.5


class Marker(Struct, frozen=True):
    needed: tuple[str, ...]  # the ids of the keys that stored data may be under
    retired: tuple[str, ...]  # the ids of the keys that must encrypt nothing more
    naming_key: bytes  # the key of `Names`, encrypted with one of the needed keys
    has_plaintext: bool  # whether data from before the first key may be left
    key_added_at: float

    @staticmethod
    def of(head: Head) -> "Marker":
        return msgspec.json.decode(head.summary, type=Marker)

    def head(self, now: float) -> Head:
        summary = msgspec.json.encode(self).decode()
        return Head("keys", "completed", "none", now, now, summary=summary)


class MarkerWatch:
    """What one process knows of the marker."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reading = asyncio.Lock()
        self._version = ABSENT
        self.marker: Marker | None = None
        self.trusted_until = -inf

    async def refresh(self) -> Marker | None:
        """The marker, which is read again if it is no longer trusted."""
        called_at = uptime()
        if called_at >= self.trusted_until:
            async with self._reading:
                # Callers that have waited for the lock share one read, however long it took.
                if called_at >= self.trusted_until:
                    await self._read()
        return self.marker

    async def reread(self) -> Marker | None:
        async with self._reading:
            await self._read()
        return self.marker

    async def replace(self, old: Marker | None, new: Marker) -> bool:
        """Store a new marker unless the old one has changed, and return whether it was stored."""
        async with self._reading:
            if self.marker != old:
                return False
            now = self._store.now()
            version = first_version(now) if self._version == ABSENT else self._version + 1
            self.trusted_until = -inf  # If the commit raises, it may still have applied.
            (applied,) = await self._store.commit(
                [Commit(MARKER_KEY, self._version, version, new.head(now))]
            )
            await self._read()
        return applied

    async def _read(self) -> None:
        started_at = uptime()
        found = await self._store.get([MARKER_KEY], self._store.now())
        if not found:
            self._version, self.marker = ABSENT, None
        elif found[0].version != self._version:
            self.marker = Marker.of(found[0].head)
            self._version = found[0].version
        self.trusted_until = started_at + TRUST_SECONDS
