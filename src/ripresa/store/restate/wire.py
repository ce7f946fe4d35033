"""What a process asks of a shard, and what it gets back. Restate stores these as they are."""

from collections.abc import Sequence
from typing import TypeAlias
from zlib import crc32

from msgspec import Struct, msgpack

from ripresa.protocol.instances import Status
from ripresa.store.contract import Query

# The format covers requests, the journals of open invocations, and the state. A store records its
# format and its number of shards. The name of each `Tagged` class is stored, as its tag.
FORMAT = 1
SHARDS = 4
# Holds the roster of workers, besides its share of the instances.
ROSTER_SHARD = 0
# Stands for a missing holder, and for the client of a request that another shard sent.
NOBODY = ""

encode = msgpack.Encoder().encode


def shard_of(key: str) -> int:
    return crc32(key.encode()) % SHARDS


def mismatch(format: int, shards: int) -> str | None:
    """Why a store with these numbers cannot be used, if it cannot."""
    if format != FORMAT:
        advice = "upgrade Ripresa" if format > FORMAT else "use the Ripresa that wrote it"
        return f"has store format {format}, and this Ripresa reads format {FORMAT}; {advice}"
    if shards != SHARDS:
        return f"is spread over {shards} objects, and this Ripresa uses {SHARDS}"
    return None


class Packed(Struct, array_like=True, gc=False):
    pass


class Tagged(Packed, tag=True):
    pass


class Blob(Packed):
    """Bytes that are too many to travel in a request. They were uploaded before it."""

    shard: int
    id: str
    chunks: int


Value: TypeAlias = bytes | Blob
Row: TypeAlias = tuple[int, Value]
Mail: TypeAlias = Sequence[tuple[str, Value]]
# `tally[to][source]` is how many parcels the shard `source` has sent to the shard `to`.
Tally: TypeAlias = list[list[int]]


class Listing(Packed):
    """What searches need of a head."""

    name: str
    status: Status
    tier: str
    created_at: float
    updated_at: float
    waits: list[str]


class Lease(Packed):
    renewed_at: float
    computer: str
    address: tuple[str, int]  # where its process listens, as seen on that computer


# Changes. Each applies once, however often its request arrives, and says whether it applied.


class Apply(Tagged):
    key: str
    expected: int
    version: int
    head: Value | None
    listing: Listing | None
    entries: Sequence[Value]
    consumed: Sequence[int]
    sends: Mail
    wake_at: float | None
    holder: str | None
    restart: bool
    blobs: Sequence[Blob] = ()


class Post(Tagged):
    mail: Mail
    blobs: Sequence[Blob] = ()


class Upload(Tagged):
    blob: Blob
    index: int
    chunk: bytes


class SetLease(Tagged):
    worker: str
    lease: Lease | None


class Nudge(Tagged):
    """Send an empty parcel. Once it arrives, any earlier one still missing was killed by hand."""

    to: int
    sent: int


# Changes that only shards ask for, through Restate's sends.


class Parcel(Tagged):
    source: int
    sent: Tally
    mail: Mail
    more: bool = False  # a large one travels in pieces, and counts as received with the last


class Alarm(Tagged):
    at: float


class Listen(Tagged):
    client: str
    seen: int
    awakeable: str = ""


class Discard(Tagged):
    blob: Blob
    if_unused: bool = False


class Sweep(Tagged):
    """Delete the segments of a log that is gone."""

    prefix: str
    first: int
    end: int


# Questions, which are safe to ask twice.


class Claim(Tagged):
    worker: str
    now: float
    limit: int
    among: list[str] | None
    dead: list[str]


class Get(Tagged):
    keys: list[str]


class Read(Tagged):
    key: str
    after: int
    limit: int


class LastEntry(Tagged):
    key: str


class Inbox(Tagged):
    key: str


class Download(Tagged):
    blob: Blob
    index: int


class Search(Tagged):
    query: Query


class Roster(Tagged):
    pass


class Ping(Tagged):
    pass


# Answers.


class Claimed(Packed):
    kept: list[str]  # the keys that the worker already held
    taken: list[str]


class Stored(Packed):
    key: str
    version: int
    head: Value
    holder: str | None


class Rows(Packed):
    rows: list[Row]
    more: bool


class Matches(Packed):
    found: list[Stored]
    go_on_after: tuple[float, str] | None


Change: TypeAlias = (
    Apply | Post | Upload | SetLease | Nudge | Parcel | Alarm | Listen | Discard | Sweep
)
Question: TypeAlias = Claim | Get | Read | LastEntry | Inbox | Download | Search | Roster | Ping


class Request(Packed):
    changes: list[Change]
    questions: list[Question] = []
    client: str = NOBODY
    number: int = 0
    made_at: float = 0.0


class Reply(Packed):
    applied: list[bool]
    answers: list[bytes]  # only to the first questions, if all the answers would be too large
    sent: Tally  # as far as this shard knows
    received: list[int]
    soonest: dict[str, float]  # by holder, when one of its instances next needs a turn
    news: int  # grows when anyone but this client changes an instance
    error: str = ""


decode_request = msgpack.Decoder(Request).decode
decode_reply = msgpack.Decoder(Reply).decode
