"""The contract that every store implements. `ripresa.testing.conformance` checks it.

A store keeps instances by key. Each has a version, a head (a summary for listing), a log of entries
and an inbox of messages. Entries and messages are bytes whose meaning the store does not know.

A worker with work under way for an instance is its *holder*, and other workers leave that instance
alone while the holder is live. Holding only avoids wasted work. Safety comes from the version: a
commit applies only if nobody else has committed since the instance was read.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from ripresa.protocol.instances import Head, Kind, Status, Tier, WaitKind

# The version of an instance that does not exist.
ABSENT = 0

LEASE_SECONDS = 30.0
# A page ends at this many rows, or with the row that takes it past this many bytes.
PAGE_ROWS = 2000
PAGE_BYTES = 8 << 20


def first_version(now: float) -> int:
    """The version of a new instance, which is the time in microseconds.

    If versions started at 1, a slow worker's commit for a deleted instance could match the version
    of a new instance with the same key.
    """
    return int(now * 1e6) + 1


class Commit(Struct, gc=False):
    """One turn's outcome. It applies whole, and only if the instance is still at `expected`."""

    key: str
    expected: int
    version: int
    head: Head | None  # None deletes the instance and its log, but not its inbox
    entries: Sequence[bytes] = ()  # to append to the log
    # Positions to remove from this key's inbox. If any is already gone, the commit does not apply.
    consumed: Sequence[int] = ()
    sends: Sequence[tuple[str, bytes]] = ()  # each is a recipient's key and a message
    wake_at: float | None = None  # when the instance needs a turn even if no message arrives
    holder: str | None = None  # the worker that holds the instance afterwards
    restart: bool = False  # drop the log's earlier entries
    # A hint that `holder` already held the instance, so a store may skip updating its indexes.
    held: bool = False


@dataclass(slots=True)
class StoredInstance:
    key: str
    version: int
    head: Head
    holder: str | None  # None if the worker that held it is dead


@dataclass(slots=True)
class Page:
    """A part of a log or an inbox, limited in rows and in bytes."""

    rows: list[tuple[int, bytes]]  # each row with its position, and positions only grow
    more: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """A search for instances of one kind. The results come newest first."""

    kind: Kind
    statuses: Collection[Status] = ()
    name: str | None = None
    tier: Tier | None = None
    waiting_for: WaitKind | None = None
    created_after: float | None = None
    created_before: float | None = None
    updated_before: float | None = None
    after: tuple[float, str] | None = None  # creation time and key of the last result seen
    limit: int = 100


class Store(Protocol):
    """Every method raises `StoreError` if the store fails. A failed commit may still have applied.

    After `Unreachable` the store connects again by itself. After `Fenced` it never works again.
    """

    def now(self) -> float:
        """The time in epoch seconds, on the clock that all workers share. It does no I/O."""

    async def wait_for_news(self) -> None:
        """Wait until another process may have written or a timer may be due, at most a second."""

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Apply the commits in order and durably. Return whether each one applied."""

    async def post(self, key: str, messages: Sequence[bytes]) -> None:
        """Durably add messages to an inbox. No instance needs to exist under `key`."""

    async def get(self, keys: Collection[str], now: float) -> list[StoredInstance]:
        """The instances with these keys. Keys that have no instance are left out."""

    async def read(self, key: str, after: int = 0) -> Page:
        """A page of the log's entries that come after the position `after`."""

    async def log_start(self, key: str) -> int | None:
        """The position of the first entry, which changes when the log restarts."""

    async def last_entry(self, key: str) -> bytes | None:
        """The newest entry of the log, or None if the log is empty."""

    async def inbox(self, key: str) -> Page:
        """A page of the oldest messages in the inbox."""

    async def claim(
        self, worker: str, now: float, limit: int, among: Collection[str] | None = None
    ) -> list[str]:
        """Find keys that need a turn, and make `worker` the holder of their instances.

        A key needs a turn if its timer is due, it has messages, or its holder is dead. Keys that
        another live worker holds are skipped, and so are the inboxes of workers. `limit` may apply
        separately to keys with messages and to the others. `among` narrows the search to some keys.
        """

    async def renew(self, worker: str, now: float) -> None:
        """Count this worker as live until its process dies or `LEASE_SECONDS` pass."""

    async def leave(self, worker: str) -> None:
        """Count this worker as dead from now on."""

    async def search(self, query: Query, now: float) -> list[StoredInstance]:
        """The instances that match the query, newest first."""

    async def close(self) -> None:
        """Release the connections and files. Workers that renewed through it count as dead."""
