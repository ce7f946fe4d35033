"""The index for `search`: within each kind and status, instances are sorted newest first.

An instance is also listed under further *facets*: its name, and each kind of thing that it waits
for. So a search for a rare one reads no other instances. Running instances have no such facets,
because they are few and change at every step.
"""

from collections.abc import AsyncIterator
from typing import get_args

from msgspec import Struct

from ripresa.protocol.instances import FINISHED, Head, Status, kind_of
from ripresa.store.contract import Query
from ripresa.store.heads import wait_kinds
from ripresa.store.s3.database import Database, Snapshot
from ripresa.store.s3.layout import LISTING, decode, encode, moment, past, text

# Scans only go forward, so times and keys are stored with each byte inverted.
_REVERSED = bytes(range(255, -1, -1))
_LAST = b"\xff"  # ends a reversed key, so that it sorts after longer keys that begin with it
_ROWS_AT_ONCE = 256


class _Traits(Struct, array_like=True, gc=False):
    name: str
    tier: str
    waits: list[str]

    @classmethod
    def of(cls, head: Head) -> "_Traits":
        return cls(head.name, head.tier, wait_kinds(head))

    def suit(self, query: Query) -> bool:
        return (
            query.name in (None, self.name)
            and query.tier in (None, self.tier)
            and query.waiting_for in (None, *self.waits)
        )


def rows(key: str, head: Head) -> dict[bytes, bytes]:
    traits, facets = _Traits.of(head), [""]
    if head.status != "running":
        facets += [f"={head.name}", *traits.waits]
    kind, place, value = kind_of(key), _place(head.created_at, key), encode(traits)
    return {_prefix(kind, head.status, facet) + place: value for facet in facets}


def is_listed_alike(old: Head, new: Head) -> bool:
    same = old.status == new.status and old.created_at == new.created_at
    return same and _Traits.of(old) == _Traits.of(new)


def matches(query: Query, head: Head) -> bool:
    return (
        (not query.statuses or head.status in query.statuses)
        and (query.updated_before is None or head.updated_at < query.updated_before)
        and (query.created_before is None or head.created_at < query.created_before)
        and _Traits.of(head).suit(query)
    )


async def candidates(database: Database, snapshot: Snapshot, query: Query) -> AsyncIterator[str]:
    """The keys that the index cannot rule out, newest first."""
    scans = [
        _places(database, snapshot, query, status)
        for status in get_args(Status)
        if (status in query.statuses or not query.statuses)
        and not (query.waiting_for and status in FINISHED)
    ]
    fronts = {scan: place for scan in scans if (place := await anext(scan, None))}
    while fronts:
        scan = min(fronts, key=fronts.__getitem__)
        yield fronts.pop(scan)[8:-1].translate(_REVERSED).decode()
        if place := await anext(scan, None):
            fronts[scan] = place


async def _places(
    database: Database, snapshot: Snapshot, query: Query, status: Status
) -> AsyncIterator[bytes]:
    facet = query.waiting_for or ("" if query.name is None else f"={query.name}")
    prefix = _prefix(query.kind, status, "" if status == "running" else facet)
    start, end = b"", past(prefix)
    if query.created_before is not None:
        start = _age(query.created_before) + _LAST * 2
    if query.after is not None:
        start = max(start, _place(*query.after) + b"\0")
    if query.created_after is not None:
        end = prefix + _age(query.created_after) + _LAST * 2
    at_once = min(max(query.limit, 16), _ROWS_AT_ONCE)
    async for key, value in database.scan(prefix + start, end, at_once, of=snapshot):
        if decode(value, _Traits, "the listing").suit(query):
            yield key[len(prefix) :]


def _prefix(kind: str, status: Status, facet: str) -> bytes:
    return LISTING + encode((kind, status, text(facet))) + b"/"


def _age(created_at: float) -> bytes:
    return moment(created_at).translate(_REVERSED)


def _place(created_at: float, key: str) -> bytes:
    return _age(created_at) + text(key).translate(_REVERSED) + _LAST
