"""The records in an instance's log.

Records are stored as MessagePack arrays, so within a format version a field is only ever added, at
the end and with a default.
"""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from ripresa.protocol.artifact import Profile, Source
from ripresa.protocol.errors import Failure, StoreError
from ripresa.protocol.instances import Status
from ripresa.protocol.values import Json

JOURNAL_FORMAT = 1


class _Record(Struct, frozen=True, array_like=True, gc=False):
    pass


class Started(_Record, frozen=True, tag="started"):
    source: str
    workflow: str
    params: Json
    profile: Profile
    seed: str


class Requested(_Record, frozen=True, tag="requested"):
    """The program asked for a step. Replay must ask for the same key, op, target and digest."""

    step: int
    key: str
    op: str
    target: str
    digest: bytes
    input: Json
    place: str
    abridged: bool = False  # a large payload was cut down to a preview; replay gives it back
    due: float | None = None  # when the timer fires, or the wait times out


class Attempted(_Record, frozen=True, tag="attempted"):
    """The intent: committed before the effect starts."""

    step: int
    attempt: int
    at_most_once: bool = False


class Retrying(_Record, frozen=True, tag="retrying"):
    step: int
    error: Failure
    due: float


class Cut(_Record, frozen=True, tag="cut"):
    """The attempt's process died."""

    step: int


class Withdrawn(_Record, frozen=True, tag="withdrawn"):
    """The attempt was stopped gracefully, and does not count."""

    step: int


class Progressed(_Record, frozen=True, tag="progressed"):
    step: int
    attempt: int
    value: Json


class Settled(_Record, frozen=True, tag="settled"):
    """The step's result. The program sees results in the order of these records."""

    step: int
    value: Json = "null"
    error: Failure | None = None


class Abandoned(_Record, frozen=True, tag="abandoned"):
    step: int


class Noted(_Record, frozen=True, tag="noted"):
    op: str
    text: str


class Backlog(_Record, frozen=True, tag="backlog"):
    """From this turn on, the program has yet to see this many of the latest events."""

    events: int


class CancelRequested(_Record, frozen=True, tag="cancel_requested"):
    pass


class CancelDelivered(_Record, frozen=True, tag="cancel_delivered"):
    """The program was told, and has until `deadline` to clean up."""

    deadline: float


class Halted(_Record, frozen=True, tag="halted"):
    error: Failure


class Ended(_Record, frozen=True, tag="ended"):
    """Always the last record of its entry."""

    status: Status
    value: Json = "null"
    error: Failure | None = None


class SourceKept(_Record, frozen=True, tag="source"):
    source: Source


Record: TypeAlias = (
    Started
    | Requested
    | Attempted
    | Retrying
    | Cut
    | Withdrawn
    | Progressed
    | Settled
    | Abandoned
    | Noted
    | Backlog
    | CancelRequested
    | CancelDelivered
    | Halted
    | Ended
    | SourceKept
)


class Entry(Struct, frozen=True, array_like=True):
    """The records of one turn."""

    format: int
    at: float
    records: list[Record]


class _Envelope(Struct, array_like=True):
    format: int


_decode = msgspec.msgpack.Decoder(Entry).decode
encode_entry = msgspec.msgpack.Encoder().encode


def decode_entry(data: bytes, key: str) -> Entry:
    try:
        found = msgspec.msgpack.decode(data, type=_Envelope).format
        if found == JOURNAL_FORMAT:
            return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the log of {key} is damaged: {error}") from None
    raise StoreError(
        f"the log of {key} has format {found}, and this Ripresa reads format {JOURNAL_FORMAT}"
    )
