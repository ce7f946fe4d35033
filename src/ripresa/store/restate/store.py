"""Implements the store contract as requests to the shards."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import TypeVar

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head, kind_of, name_of
from ripresa.store.contract import (
    ABSENT,
    PAGE_BYTES,
    PAGE_ROWS,
    Commit,
    Page,
    Query,
    Store,
    StoredInstance,
)
from ripresa.store.heads import decode_head, encode_head, wait_kinds
from ripresa.store.restate import wire
from ripresa.store.restate.blobs import Gone, Uploads, download
from ripresa.store.restate.link import Link
from ripresa.store.restate.location import parse
from ripresa.store.restate.news import News
from ripresa.store.restate.presence import Presence
from ripresa.store.restate.wire import NOBODY, SHARDS, shard_of

T = TypeVar("T")

_KEYS_AT_ONCE = 200
_READ_ATTEMPTS = 5


async def connect(url: str) -> Store:
    return RestateStore(await Link.open(parse(url)))  # type: ignore[return-value]


class RestateStore:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._presence = Presence(link)
        self._news = News(link)
        self._claims = 0

    def now(self) -> float:
        return self._link.clock.now()

    async def wait_for_news(self) -> None:
        await self._news.wait()

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        link, changes = self._link, []
        for commit in commits:
            shard = shard_of(commit.key)
            uploads = Uploads(link, shard)
            changes.append(
                (link.channels[shard], _to_change(commit, uploads), uploads.inline_bytes)
            )
            if uploads.blobs:
                await uploads.finish()
        applied = await link.results(
            [channel.change(change, size) for channel, change, size in changes]
        )
        self._news.look_soon()  # a shard does not notify a process of its own commits
        return applied

    async def post(self, key: str, messages: Sequence[bytes]) -> None:
        channel = self._link.channels[shard_of(key)]
        uploads = Uploads(self._link, channel.shard)
        change = wire.Post([(key, uploads.value(each)) for each in messages], uploads.blobs)
        await uploads.finish()
        if not all(await self._link.results([channel.change(change, uploads.inline_bytes)])):
            raise StoreError(f"a message to {key} took too long to upload")

    async def get(self, keys: Collection[str], now: float) -> list[StoredInstance]:
        async def attempt() -> list[StoredInstance]:
            parts = await _all(
                self._link.ask(shard, wire.Get(some[at : at + _KEYS_AT_ONCE]), list[wire.Stored])
                for shard, some in _by_shard(keys).items()
                for at in range(0, len(some), _KEYS_AT_ONCE)
            )
            return await self._instances([each for part in parts for each in part], now)

        return await _until_whole(attempt)

    async def read(self, key: str, after: int = 0) -> Page:
        return await self._page(wire.Read(key, after, PAGE_ROWS))

    async def log_start(self, key: str) -> int | None:
        found = await self._link.ask(shard_of(key), wire.Read(key, 0, 1), wire.Rows)
        return found.rows[0][0] if found.rows else None

    async def last_entry(self, key: str) -> bytes | None:
        page = await self._page(wire.LastEntry(key))
        return page.rows[0][1] if page.rows else None

    async def inbox(self, key: str) -> Page:
        return await self._page(wire.Inbox(key))

    async def claim(
        self, worker: str, now: float, limit: int, among: Collection[str] | None = None
    ) -> list[str]:
        link, wanted = self._link, None if among is None else _by_shard(among)
        self._claims += 1  # each shard gets to be first
        shards = [(self._claims + n) % SHARDS for n in range(SHARDS)]
        channels = [link.channels[shard] for shard in shards if wanted is None or shard in wanted]
        await link.results(
            [it.ask(wire.Ping()) for it in channels if not self._news.is_current(it)]
        )
        soonest = {channel.shard: channel.latest.soonest for channel in channels if channel.latest}
        holders = {o for times in soonest.values() for o in times if kind_of(o) != "worker"}
        dead = await self._presence.dead_among(holders - {NOBODY, worker}, now)
        keys = []
        for shard, times in soonest.items():
            is_due = min(times.get(NOBODY, inf), times.get(worker, inf)) <= now
            if limit > 0 and (is_due or dead & times.keys()):
                only = None if wanted is None else wanted[shard]
                claim = wire.Claim(worker, now, limit, only, list(dead))
                claimed = await link.ask(shard, claim, wire.Claimed)
                keys += claimed.kept + claimed.taken
                limit -= len(claimed.taken)
        if keys:
            self._news.look_soon()
        return keys

    async def renew(self, worker: str, now: float) -> None:
        replies = [channel.latest for channel in self._link.channels if channel.latest]
        inboxes = [key for reply in replies for key in reply.soonest if kind_of(key) == "worker"]
        await self._presence.renew(worker, now)
        for key in inboxes:
            if name_of(key) not in self._presence.roster:
                unread = await self._link.ask(shard_of(key), wire.Inbox(key), wire.Rows)
                consumed = [position for position, _ in unread.rows]
                await self.commit([Commit(key, ABSENT, ABSENT, None, consumed=consumed)])

    async def leave(self, worker: str) -> None:
        await self._presence.leave(worker)

    async def search(self, query: Query, now: float) -> list[StoredInstance]:
        async def newest(shard: int) -> list[StoredInstance]:
            rest = replace(query, statuses=list(query.statuses))
            found: list[wire.Stored] = []
            while len(found) < query.limit:
                matches = await self._link.ask(shard, wire.Search(rest), wire.Matches)
                found += matches.found
                if matches.go_on_after is None:
                    break
                rest = replace(rest, after=matches.go_on_after)
            return await self._instances(found, now)

        parts = await _until_whole(lambda: _all(map(newest, range(SHARDS))))
        # An instance that changed while the pages were read may be there twice.
        found = {each.key: each for part in parts for each in part}.values()
        return sorted(found, key=lambda it: (it.head.created_at, it.key), reverse=True)[
            : query.limit
        ]

    async def close(self) -> None:
        await self._link.close()

    async def _instances(self, stored: Sequence[wire.Stored], now: float) -> list[StoredInstance]:
        dead = await self._presence.dead_among({it.holder for it in stored if it.holder}, now)
        return [
            StoredInstance(
                it.key,
                it.version,
                decode_head(await download(self._link, it.head), it.key),
                None if it.holder in dead else it.holder,
            )
            for it in stored
        ]

    async def _page(self, question: wire.Read | wire.LastEntry | wire.Inbox) -> Page:
        async def attempt() -> Page:
            found = await self._link.ask(shard_of(question.key), question, wire.Rows)
            rows: list[tuple[int, bytes]] = []
            size = 0
            for position, value in found.rows:
                if size > PAGE_BYTES:
                    return Page(rows, more=True)
                rows.append((position, data := await download(self._link, value)))
                size += len(data)
            return Page(rows, found.more)

        return await _until_whole(attempt)


def _to_change(commit: Commit, uploads: Uploads) -> wire.Apply:
    head = commit.head
    return wire.Apply(
        commit.key,
        commit.expected,
        commit.version,
        None if head is None else uploads.value(encode_head(head)),
        None if head is None else _listing(head),
        list(map(uploads.value, commit.entries)),
        list(commit.consumed),
        [(to, uploads.value(message)) for to, message in commit.sends],
        commit.wake_at,
        commit.holder,
        commit.restart,
        uploads.blobs,
    )


def _listing(head: Head) -> wire.Listing:
    waits = wait_kinds(head)
    return wire.Listing(head.name, head.status, head.tier, head.created_at, head.updated_at, waits)


def _by_shard(keys: Iterable[str]) -> dict[int, list[str]]:
    shards = defaultdict(list)
    for key in keys:
        shards[shard_of(key)].append(key)
    return shards


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    parts = list(work)
    return [await parts[0]] if len(parts) == 1 else await asyncio.gather(*parts)


async def _until_whole(read: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_READ_ATTEMPTS):
        try:
            return await read()
        except Gone:
            continue
    raise StoreError("a large value in the store is damaged, or changes faster than it can be read")
