"""The index for `search`: within each kind and status, instances are sorted newest first.

An instance is also listed under further *facets*: its name, and each kind of thing that it waits
for. So a search for a rare one reads no other instances. Running instances have no such facets,
because they are few and change at every step.

Each label is a facet too, whatever the status. A search for several facets walks them side by side,
and each skips ahead to the others, so it costs about as much as the rarest of them.
"""

from collections.abc import AsyncIterator
from itertools import cycle
from typing import get_args

from msgspec import Struct

from ripresa.protocol.instances import FINISHED, Head, Status, kind_of
from ripresa.store.contract import Query
from ripresa.store.heads import wait_kinds
from ripresa.store.s3.cursor import Cursor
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
    listed = {_prefix(kind, head.status, facet) + place: value for facet in facets}
    for label in head.labels.items():
        listed[_prefix(kind, head.status, *label) + place] = b""
    return listed


def is_listed_alike(old: Head, new: Head) -> bool:
    same = old.status == new.status and old.created_at == new.created_at
    return same and old.labels == new.labels and _Traits.of(old) == _Traits.of(new)


def matches(query: Query, head: Head) -> bool:
    return (
        (not query.statuses or head.status in query.statuses)
        and (query.updated_before is None or head.updated_at < query.updated_before)
        and (query.created_before is None or head.created_at < query.created_before)
        and _Traits.of(head).suit(query)
        and all(head.labels.get(name) == value for name, value in query.labels.items())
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
    prefixes = [_prefix(query.kind, status, *label) for label in query.labels.items()]
    if facet or query.tier or not prefixes:  # The rows of labels have no traits to filter on.
        prefixes.append(_prefix(query.kind, status, "" if status == "running" else facet))
    start, end = b"", None
    if query.created_before is not None:
        start = _age(query.created_before) + _LAST * 2
    if query.after is not None:
        start = max(start, _place(*query.after) + b"\0")
    if query.created_after is not None:
        end = _age(query.created_after) + _LAST * 2
    at_once = min(max(query.limit, 16), _ROWS_AT_ONCE)
    cursors = {
        prefix: Cursor(database, prefix + end if end else past(prefix), at_once, snapshot)
        for prefix in prefixes
    }
    agreed, traits = 0, b""
    for prefix, cursor in cycle(cursors.items()):
        if (row := await cursor.seek(prefix + start)) is None:
            return
        place, traits = row[0][len(prefix) :], row[1] or traits
        agreed, start = agreed + 1 if place == start else 1, place
        if agreed == len(cursors):
            if not traits or decode(traits, _Traits, "the listing").suit(query):
                yield place
            agreed, start = 0, place + b"\0"


def _prefix(kind: str, status: Status, *facet: str) -> bytes:
    """A label's facet has two parts, its name and its value, so it equals no other facet."""
    return LISTING + encode((kind, status, *map(text, facet))) + b"/"


def _age(created_at: float) -> bytes:
    return moment(created_at).translate(_REVERSED)


def _place(created_at: float, key: str) -> bytes:
    return _age(created_at) + text(key).translate(_REVERSED) + _LAST
