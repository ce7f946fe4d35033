"""The keys and values in the database. The first byte of a key names its table.

    0                            a stamp, which `Database` keeps
    c                            the next free position
    i key                        an instance's `Record`
    m key                        the `RowRange` of an inbox that has messages
    r range position             an entry of a log, or a message
    t range                     what is left to delete of a dropped log
    q route time key             a timer, which makes the instance due then
    l                            the mark of an unfinished load, with the size of its largest row
    s kind status facet age key  the index for searches (see `listing`)

Logs and inboxes are read between known bounds, so no read has to skip over deleted rows.
"""

import struct
from typing import NamedTuple, Self, TypeVar

import msgspec
from msgspec import Struct

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head
from ripresa.store.contract import group_of, is_new

T = TypeVar("T")

COUNTER, RECORDS, INBOXES, ROWS, TRASH = b"c", b"i", b"m", b"r", b"t"
TIMERS, LOADING, LISTING = b"q", b"l", b"s"

_SIGN = 1 << 63

encode = msgspec.msgpack.Encoder().encode


class RowRange(Struct, frozen=True, array_like=True, gc=False):
    """The rows at consecutive positions that make up a log or an inbox."""

    id: int  # the position that it began at, which is higher than any used before
    first: int
    end: int
    largest: int = 0  # the size of its largest row, in bytes
    gaps: frozenset[int] = frozenset()  # messages that were consumed out of order

    def __contains__(self, position: int) -> bool:
        return self.first <= position < self.end and position not in self.gaps

    def row_key(self, position: int) -> bytes:
        return ROWS + struct.pack(">QQ", self.id, position)


class Record(Struct, frozen=True, array_like=True, gc=False):
    version: int
    head: Head
    wake_at: float | None
    log: RowRange | None
    held: bool = False

    @property
    def due_at(self) -> float | None:
        """Holders end with this process, so the next must find a held instance due at once."""
        return 0.0 if self.held else self.wake_at


class Route(NamedTuple):
    """All that decides, apart from time, when an instance is claimed and by which worker."""

    priority: int
    group: str
    needs: str
    is_new: bool

    @classmethod
    def of(cls, head: Head) -> Self:
        return cls(head.priority, group_of(head), head.needs, is_new(head))


def decode(data: bytes, kind: type[T], what: str) -> T:
    """Decode a value. It needs no checksum of its own, because SlateDB has checked one."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"{what} is damaged: {error}") from None


def text(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def past(prefix: bytes) -> bytes:
    """The first key that sorts after every key with this prefix."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def moment(seconds: float) -> bytes:
    """Encode a time as eight bytes that sort in the same order as the numbers."""
    bits = int.from_bytes(struct.pack(">d", seconds + 0.0))
    return (bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN)).to_bytes(8)


def timers_of(route: Route) -> bytes:
    """The prefix of the keys of a route's timers. Higher priorities sort first."""
    packed = encode(route)
    return TIMERS + struct.pack(">QI", _SIGN - 1 - route.priority, len(packed)) + packed + b"/"


def timer_key(route: Route, at: float, key: str) -> bytes:
    return timers_of(route) + moment(at) + text(key)


def decode_timer(row_key: bytes, value: bytes) -> tuple[Route, float, str]:
    """The inverse of `timer_key`. The row's value is the time."""
    end = 13 + int.from_bytes(row_key[9:13])
    key = row_key[end + 9 :].decode()
    what = f"the timer of {key}"
    return decode(row_key[13:end], Route, what), decode(value, float, what), key


def trash_key(span: RowRange) -> bytes:
    return TRASH + span.id.to_bytes(8)
