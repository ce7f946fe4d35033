"""What a shard keeps in the state of its object, and under which names."""

from collections.abc import Collection
from math import inf
from typing import Any

from msgspec import field, msgpack

from ripresa.store.contract import ABSENT
from ripresa.store.restate.shard.segments import SegmentedList
from ripresa.store.restate.wire import Packed, Parcel

RECORD = "record/"  # followed by an instance's key
LEDGER = "ledger"
OUTBOX = "outbox"
ROSTER = "roster"
# Restate cannot hold a very large value. Its later parts are under this, a number and its name.
PART = "part/"


class Due(Packed):
    """Why a key needs a turn, now or later."""

    since: float
    is_ready: bool  # whether it is due whatever the time is
    holder: str | None
    has_mail: bool
    rank: tuple[int, str, bool, str] | None  # as in its record

    def fits(self, offers: Collection[str] | None) -> bool:
        """Whether it is an instance that a worker with these offers may claim."""
        return self.rank is not None and (offers is None or self.rank[3] in ("", *offers))


class Record(Packed):
    """All that there is under a key. With no head it is only an inbox."""

    version: int = ABSENT
    head: bytes | None = None
    listing: str = ""  # what searches need of the head
    # What claims need of the head: the priority, the group, whether it is new, and what it needs.
    rank: tuple[int, str, bool, str] | None = None
    updated_at: float = 0.0
    holder: str | None = None
    wake_at: float | None = None
    log: SegmentedList | None = None
    inbox: SegmentedList | None = None
    mailed_at: float = 0.0  # when the inbox was last empty
    senders: list[int] = field(default_factory=list)  # see `Rows.senders`

    def due(self) -> Due | None:
        since = inf if self.wake_at is None else self.wake_at
        is_ready, has_mail = since <= self.updated_at, self.inbox is not None
        if has_mail and not is_ready:
            since, is_ready = min(since, self.mailed_at), True
        if since == inf and self.holder is None:
            return None
        return Due(since, is_ready, self.holder, has_mail, self.rank)


class Receipts(Packed):
    """The answers to one client's changes, for as long as it may send those again."""

    at: float
    oldest: int
    answers: dict[int, Any]


class Ledger(Packed):
    """What a shard knows about itself."""

    records: int = 0  # not counting the inboxes of workers
    last_segment: int = 0
    sent: int = 0  # the number of its last parcel
    received: dict[int, int] = field(default_factory=dict)  # that of each other shard's last
    receipts: dict[str, Receipts] = field(default_factory=dict)
    loading: str = ""  # the loader that has closed the shard
    loaded: str = ""  # the last loader whose work was kept


decode_record = msgpack.Decoder(Record).decode
decode_ledger = msgpack.Decoder(Ledger).decode
decode_outbox = msgpack.Decoder(list[Parcel]).decode
