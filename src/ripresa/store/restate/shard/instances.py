"""The records of one shard, and the two indexes that follow them."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import islice, takewhile
from math import inf
from typing import get_args

from msgspec import msgpack

from ripresa.protocol.instances import FINISHED, Status, kind_of
from ripresa.store.contract import ABSENT, Query
from ripresa.store.restate.shard.draft import Draft
from ripresa.store.restate.shard.index import Entry, Index
from ripresa.store.restate.shard.segments import SegmentedList
from ripresa.store.restate.wire import (
    NOBODY,
    Claim,
    Claimed,
    Listing,
    Matches,
    Packed,
    Stored,
    Value,
)

_EXAMINED_AT_ONCE = 250


class Record(Packed):
    """All that there is under a key. With no head it is only an inbox."""

    version: int = ABSENT
    head: Value | None = None
    listing: Listing | None = None
    holder: str | None = None
    wake_at: float | None = None
    # Each claim returns the key again until its holder commits, in case an answer was lost.
    claimed: bool = False
    log: SegmentedList | None = None
    inbox: SegmentedList | None = None
    queued: Entry | None = None  # its entry in the queue


_decode = msgpack.Decoder(Record).decode


class Instances:
    def __init__(self, draft: Draft, new_id: Callable[[], int]) -> None:
        self._draft = draft
        # Each entry is the holder, the time at which a turn is needed, and the key.
        self._queue = Index(draft, "queue", new_id)
        # Each entry is the kind, status, name or "", creation time, key, name and tier.
        self._listed = Index(draft, "listed", new_id)
        self.queue_changed = False

    def need(self, keys: Iterable[str]) -> None:
        self._draft.need(f"record/{key}" for key in keys)

    def load(self, key: str) -> Record:
        return self._draft.get(f"record/{key}", _decode) or Record()

    def save(self, key: str, record: Record) -> None:
        if (queued := _queued(key, record)) != record.queued:
            if record.queued:
                self._queue.remove(record.queued)
            if queued:
                self._queue.add(queued)
            record.queued, self.queue_changed = queued, True
        self._draft.put(f"record/{key}", record if record.listing or record.inbox else None)

    def relist(self, key: str, old: Listing | None, new: Listing | None) -> None:
        if (before := _listed(key, old)) != (after := _listed(key, new)):
            for entry in before:
                self._listed.remove(entry)
            for entry in after:
                self._listed.add(entry)

    def get(self, keys: list[str]) -> list[Stored]:
        self.need(keys)
        records = ((key, self.load(key)) for key in keys)
        return [
            Stored(key, r.version, r.head, r.holder) for key, r in records if r.head is not None
        ]

    def soonest(self) -> dict[str, float]:
        times: dict[str, float] = {}
        start: Entry = []
        while entry := next(self._queue.ascending(start), None):
            times[entry[0]] = entry[1]
            start = [entry[0] + "\0"]
        return times

    def claim(self, claim: Claim) -> Claimed:
        among = None
        if claim.among is not None:
            self.need(claim.among)
            among = [entry for key in claim.among if (entry := self.load(key).queued)]

        def due(holder: str, by: float) -> Iterator[str]:
            def is_due(entry: Entry) -> bool:
                return bool(entry[0] == holder and entry[1] <= by)

            if among is not None:
                return (entry[2] for entry in among if is_due(entry))
            return (entry[2] for entry in takewhile(is_due, self._queue.ascending([holder])))

        kept = list(islice(due(claim.worker, claim.now), claim.limit))
        sources = [*(due(holder, inf) for holder in claim.dead), due(NOBODY, claim.now)]
        taken = list(islice((key for keys in sources for key in keys), claim.limit))
        self.need(taken)
        for key in taken:
            if (record := self.load(key)).listing:
                record.holder, record.claimed = claim.worker, True
                self.save(key, record)
        return Claimed(kept, taken)

    def search(self, query: Query) -> Matches:
        statuses = set(query.statuses or get_args(Status))
        statuses -= FINISHED if query.waiting_for else set()
        scans = [self._newest(query, status) for status in statuses]
        newest = merge(*scans, key=lambda entry: entry[3:5], reverse=True)
        keys: list[str] = []
        go_on_after = None
        for count, (*_, created_at, key, name, tier) in enumerate(newest, 1):
            if query.name in (None, name) and query.tier in (None, tier):
                keys.append(key)
            if count == _EXAMINED_AT_ONCE or len(keys) == query.limit:
                go_on_after = created_at, key
                break
        self.need(keys)
        keys = [key for key in keys if _matches(self.load(key).listing, query)]
        return Matches(self.get(keys), go_on_after)

    def _newest(self, query: Query, status: Status) -> Iterator[Entry]:
        prefix = [query.kind, status, query.name or "" if status == "completed" else ""]
        below: Entry = [inf if query.created_before is None else query.created_before]
        if query.after is not None:
            below = min(below, list(query.after))
        since = -inf if query.created_after is None else query.created_after
        entries = self._listed.descending(prefix + below)
        return takewhile(lambda entry: entry[:3] == prefix and entry[3] >= since, entries)


def _queued(key: str, record: Record) -> Entry | None:
    if record.inbox or record.claimed:
        # A worker's inbox needs no turn. It is queued under its own key, so that it can be
        # found if it is abandoned.
        return [key if kind_of(key) == "worker" else record.holder or NOBODY, 0.0, key]
    if record.holder:
        return [record.holder, inf, key]
    return None if record.wake_at is None else [NOBODY, record.wake_at, key]


def _listed(key: str, it: Listing | None) -> list[Entry]:
    if it is None:
        return []
    # Completed runs are nearly all of a large store: too many to search for a rare name.
    scopes = ("", it.name) if it.status == "completed" and it.name else ("",)
    return [[kind_of(key), it.status, by, it.created_at, key, it.name, it.tier] for by in scopes]


def _matches(it: Listing | None, query: Query) -> bool:
    return (
        it is not None
        and query.waiting_for in (None, *it.waits)
        and (query.updated_before is None or it.updated_at < query.updated_before)
    )
