"""What a store does. It knows instances, logs and messages, and nothing of what they mean."""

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
    """The time in microseconds, so that a key that is used again repeats no version."""
    return int(now * 1e6) + 1


class Commit(Struct, gc=False):
    """One turn's outcome. It applies whole, and only if the instance is still at `expected`."""

    key: str
    expected: int
    version: int
    head: Head | None  # None: the instance, with its log, does not exist afterwards
    entries: Sequence[bytes] = ()
    consumed: Sequence[int] = ()  # from this key's inbox; if one is already gone, nothing applies
    sends: Sequence[tuple[str, bytes]] = ()
    wake_at: float | None = None
    holder: str | None = None  # the worker that has work under way for it
    restart: bool = False  # drop the log's earlier entries
    held: bool = False  # a hint: `holder` had the instance at `expected` too


@dataclass(slots=True)
class StoredInstance:
    key: str
    version: int
    head: Head
    holder: str | None  # only a live worker


@dataclass(slots=True)
class Page:
    """The start of a log or an inbox: bounded in rows and in bytes."""

    rows: list[tuple[int, bytes]]  # each with its position, which only grows
    more: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """Instances of one kind, newest first."""

    kind: Kind
    statuses: Collection[Status] = ()
    name: str | None = None
    tier: Tier | None = None
    waiting_for: WaitKind | None = None
    created_after: float | None = None
    created_before: float | None = None
    updated_before: float | None = None
    after: tuple[float, str] | None = None  # creation time and key of the last one seen
    limit: int = 100


class Store(Protocol):
    """Every method raises `StoreError` when the store fails. A commit may then have applied.

    After `Unreachable` the store connects again by itself. After `Fenced` it never works again.
    """

    def now(self) -> float:
        """Epoch seconds, on the clock that all its workers share. It does no I/O."""

    async def wait_for_news(self) -> None:
        """Return when another process may have written or a timer be due, and within a second."""

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Apply each in order, durably, and say which applied."""

    async def post(self, key: str, messages: Sequence[bytes]) -> None:
        """Add to an inbox, durably."""

    async def get(self, keys: Collection[str], now: float) -> list[StoredInstance]:
        """Those that exist."""

    async def read(self, key: str, after: int = 0) -> Page:
        """The log's entries past a position."""

    async def log_start(self, key: str) -> int | None:
        """The position of the first entry, which changes when the log restarts."""

    async def last_entry(self, key: str) -> bytes | None: ...

    async def inbox(self, key: str) -> Page:
        """The oldest messages."""

    async def claim(
        self, worker: str, now: float, limit: int, among: Collection[str] | None = None
    ) -> list[str]:
        """Keys that need a turn from this worker, which owns those that exist from now on.

        They are due, or have mail, or their owner is dead. Owning only spares work: it is the
        version that makes a commit safe.
        """

    async def renew(self, worker: str, now: float) -> None:
        """Count this worker as live until its process dies or `LEASE_SECONDS` pass."""

    async def leave(self, worker: str) -> None:
        """Count this worker as dead from now on."""

    async def search(self, query: Query, now: float) -> list[StoredInstance]: ...

    async def close(self) -> None: ...
