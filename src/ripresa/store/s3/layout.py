"""The keys and values in the database. The first byte of a key names its table.

    0                            a stamp, which `Database` keeps
    c                            the next free position
    i key                        an instance's `Record`
    m key                        the `RowRange` of an inbox that has messages
    r range position             an entry of a log, or a message
    t range                     what is left to delete of a dropped log
    d time key                   a timer, which makes the instance due then
    s kind status facet age key  the index for searches (see `listing`)

Logs and inboxes are read between known bounds, so no read has to skip over deleted rows.
"""

import struct
from typing import TypeVar

import msgspec
from msgspec import Struct

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head

T = TypeVar("T")

COUNTER, RECORDS, INBOXES, ROWS, TRASH, DUE, LISTING = b"c", b"i", b"m", b"r", b"t", b"d", b"s"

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
    # This is 0 while the instance is held. Holders end with this process, so the next process must
    # find the instance due at once.
    due_at: float | None
    log: RowRange | None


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


def due_key(at: float, key: str) -> bytes:
    return DUE + moment(at) + text(key)


def key_in_due(due: bytes) -> str:
    return due[9:].decode()


def trash_key(span: RowRange) -> bytes:
    return TRASH + span.id.to_bytes(8)
