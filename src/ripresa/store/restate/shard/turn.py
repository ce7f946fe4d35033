"""Applies one request to one shard, and works out the writes and sends that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import field, msgpack

from ripresa.store.contract import PAGE_ROWS
from ripresa.store.restate import wire
from ripresa.store.restate.shard.draft import Draft, Missing
from ripresa.store.restate.shard.instances import Instances, Record
from ripresa.store.restate.shard.segments import SegmentedList
from ripresa.store.restate.wire import NOBODY, SHARDS, Blob, Packed, Request, Rows, Value, encode

T = TypeVar("T")
R = TypeVar("R")

META = "meta"

_ANSWER_BYTES = 4 << 20
# Restate would retry a send of more than 32 MiB for ever, and the shard with it.
_PARCEL_BYTES = 4 << 20
# A request can wait in Restate for as long as no process is up, so its receipt must outlive it.
_REQUEST_SECONDS = 300.0
_RECEIPT_SECONDS = 2 * _REQUEST_SECONDS
_UNUSED_BLOB_SECONDS = 3600.0
_LONGEST_ALARM_SECONDS = 86_400.0


class Declined(Exception):
    """The shard refuses the request, and applies none of it."""


class _Receipt(Packed):
    number: int
    at: float
    applied: list[bool]


class _Meta(Packed):
    """Changes with every write, so that a cache of the rest can be checked against it."""

    format: int
    shards: int
    incarnation: str
    writes: int = 0
    last_node: int = 0
    last_segment: int = 0
    receipts: dict[str, _Receipt] = field(default_factory=dict)
    sent: wire.Tally = field(default_factory=lambda: [[0] * SHARDS for _ in range(SHARDS)])
    received: list[int] = field(default_factory=lambda: [0] * SHARDS)
    soonest: dict[str, float] = field(default_factory=dict)
    alarm: float | None = None
    news: int = 0
    author: str = NOBODY  # the client that made the latest change
    news_before_author: int = 0
    listeners: dict[str, str] = field(default_factory=dict)


class Outcome(Packed):
    writes: dict[str, bytes] = field(default_factory=dict)
    # Each is a shard, an encoded request for it, and a delay in seconds.
    sends: list[tuple[int, bytes, float]] = field(default_factory=list)
    rings: list[str] = field(default_factory=list)  # awakeables to resolve, which wakes listeners


_decode_meta = msgpack.Decoder(_Meta).decode
_decode_roster = msgpack.Decoder(dict[str, wire.Lease]).decode


class Turn:
    def __init__(self, shard: int, draft: Draft, now: float, incarnation: str) -> None:
        self._shard = shard
        self._draft = draft
        self._now = now
        self._meta = draft.get(META, _decode_meta) or _Meta(wire.FORMAT, SHARDS, incarnation)
        # Restate keeps the state when a deployment, with its labels, is removed.
        if reason := wire.mismatch(self._meta.format, self._meta.shards):
            raise Declined(f"it {reason}")
        self._instances = Instances(draft, self._new_node)
        self._outgoing: dict[int, list[tuple[str, Value]]] = defaultdict(list)
        self._outcome = Outcome()
        self._is_news = False

    def take(self, request: Request) -> tuple[Outcome, wire.Reply]:
        """Raises `Missing` if the draft lacks something, or `Declined`."""
        meta, client = self._meta, request.client
        receipt = meta.receipts.get(client)
        if receipt is not None and request.number <= receipt.number:
            applied = receipt.applied
        elif client != NOBODY and request.changes and self._has_expired(request):
            raise Declined("it is too old to tell whether it was applied before")
        else:
            self._instances.need(c.key for c in request.changes if type(c) is wire.Apply)
            applied = _each(self._change, request.changes)
            if applied and client != NOBODY:
                self._keep_receipt(client, _Receipt(request.number, self._now, applied))
        answers = self._answer_some(request.questions)
        self._send_parcels()
        if self._instances.queue_changed:
            meta.soonest = self._instances.soonest()
        if self._is_news:
            self._spread_news(client)
        writes = self._outcome.writes = self._draft.writes()
        if writes or request.changes:
            self._set_alarm()
            meta.writes += 1
            writes[META] = encode(meta)
        news = self._news_for(client)
        reply = wire.Reply(applied, answers, meta.sent, meta.received, meta.soonest, news)
        return self._outcome, reply

    def _change(self, change: wire.Change) -> bool:
        meta = self._meta
        match change:
            case wire.Apply():
                if not self._apply(change):
                    self._discard([blob for blob in change.blobs if self._adopt([blob])])
                    return False
            case wire.Post():
                if not self._adopt(change.blobs):
                    return False
                self._send(change.mail)
            case wire.Parcel():
                self._send(change.mail)
                number = change.sent[self._shard][change.source] - change.more
                meta.received[change.source] = max(meta.received[change.source], number)
                meta.sent = [
                    list(map(max, a, b)) for a, b in zip(meta.sent, change.sent, strict=True)
                ]
            case wire.Nudge(to, sent):
                meta.sent[to][self._shard] = max(meta.sent[to][self._shard], sent)
                self._outgoing.setdefault(to, [])
            case wire.Upload(blob, index, chunk):
                self._draft.put(_chunk_name(blob, index), chunk)
                if index == 0:
                    self._draft.put(_unused_name(blob), True)
                    self._ask(self._shard, wire.Discard(blob, True), _UNUSED_BLOB_SECONDS)
            case wire.Discard(blob, if_unused):
                if not if_unused or self._adopt([blob]):
                    self._discard([blob])
            case wire.Sweep(prefix, first, end):
                self._drop(SegmentedList(prefix, first, end))
            case wire.SetLease(worker, lease):
                roster = {name: it for name, it in self._roster().items() if name != worker}
                self._draft.put("roster", roster | ({worker: lease} if lease else {}))
            case wire.Alarm(at):
                self._is_news = True
                meta.alarm = None if meta.alarm == at else meta.alarm
            case wire.Listen(client, seen, awakeable):
                self._ring([client])
                meta.listeners[client] = awakeable
                if self._news_for(client) != seen:
                    self._ring([client])
        return True

    def _answer(self, question: wire.Question) -> object:
        instances, draft = self._instances, self._draft
        match question:
            case wire.Get(keys):
                return instances.get(keys)
            case wire.Inbox(key):
                inbox = instances.load(key).inbox
                return inbox.page(draft, 0, PAGE_ROWS) if inbox else Rows([], False)
            case wire.Read(key, after, limit):
                log = instances.load(key).log
                return log.page(draft, after, limit) if log else Rows([], False)
            case wire.LastEntry(key):
                log = instances.load(key).log
                return Rows(log.tail[-1:] if log else [], False)
            case wire.Claim():
                return instances.claim(question)
            case wire.Search(query):
                return instances.search(query)
            case wire.Download(blob, index):
                return draft.get(_chunk_name(blob, index), msgpack.decode)
            case wire.Roster():
                return self._roster()
        return None

    def _answer_some(self, questions: Sequence[wire.Question]) -> list[bytes]:
        room = _ANSWER_BYTES

        def answer(question: wire.Question) -> bytes:
            nonlocal room
            data = encode(self._answer(question)) if room > 0 else b""
            room -= len(data)
            return data

        return list(filter(None, _each(answer, questions)))

    def _apply(self, commit: wire.Apply) -> bool:
        key, draft = commit.key, self._draft
        old = self._instances.load(key)
        log, inbox = old.log, old.inbox
        if old.version != commit.expected:
            return False
        if commit.consumed and not (inbox and inbox.has(draft, commit.consumed)):
            return False
        if commit.blobs and not self._adopt(commit.blobs):
            return False
        if inbox and commit.consumed:
            self._discard(inbox.remove(draft, commit.consumed))
            inbox = None if inbox.is_empty else inbox
        if log and (commit.restart or commit.head is None):
            self._drop(log)
            log = None
        self._discard([old.head])
        new = Record(inbox=inbox, queued=old.queued)
        if commit.head is None:
            self._discard(commit.entries)
        else:
            new.version, new.head, new.listing = commit.version, commit.head, commit.listing
            new.holder, new.wake_at = commit.holder, commit.wake_at
            new.log = self._append(log, f"log/{key}", commit.entries) if commit.entries else log
        self._instances.relist(key, old.listing, new.listing)
        self._instances.save(key, new)
        self._is_news = True
        if commit.sends:
            self._send(commit.sends)
        return True

    def _append(
        self, rows: SegmentedList | None, prefix: str, values: Iterable[Value]
    ) -> SegmentedList:
        rows = rows or SegmentedList.starting_at(prefix, self._meta.last_segment + 1)
        rows.append(self._draft, values)
        self._meta.last_segment = max(self._meta.last_segment, rows.end)
        return rows

    def _drop(self, log: SegmentedList) -> None:
        self._discard([*log.drop_oldest(self._draft), *(value for _, value in log.tail)])
        if log.first < log.end:
            self._ask(self._shard, wire.Sweep(log.prefix, log.first, log.end))

    def _send(self, mail: wire.Mail) -> None:
        local = defaultdict(list)
        for key, message in mail:
            if (shard := wire.shard_of(key)) == self._shard:
                local[key].append(message)
            else:
                self._outgoing[shard].append((key, message))
        self._instances.need(local)
        for key, messages in local.items():
            record = self._instances.load(key)
            record.inbox = self._append(record.inbox, f"inbox/{key}", messages)
            self._instances.save(key, record)
        self._is_news = True

    def _send_parcels(self) -> None:
        """Each parcel carries the tally of all, so whoever sees one can wait for the rest."""
        for shard in self._outgoing:
            self._meta.sent[shard][self._shard] += 1
        for shard, mail in self._outgoing.items():
            pieces = _in_pieces(mail)
            for piece in pieces:
                more = piece is not pieces[-1]
                self._ask(shard, wire.Parcel(self._shard, self._meta.sent, piece, more))

    def _ask(self, shard: int, change: wire.Change, delay_seconds: float = 0.0) -> None:
        self._outcome.sends.append((shard, encode(Request([change])), delay_seconds))

    def _adopt(self, blobs: Sequence[Blob]) -> bool:
        """Mark uploaded blobs as in use. Return False, and mark none, if one has expired."""
        names = list(map(_unused_name, blobs))
        self._draft.need(names)
        if not all(self._draft.get(name, bool) for name in names):
            return False
        for name in names:
            self._draft.put(name, None)
        return True

    def _discard(self, values: Iterable[Value | None]) -> None:
        for blob in values:
            if isinstance(blob, Blob) and blob.shard != self._shard:
                self._ask(blob.shard, wire.Discard(blob))
            elif isinstance(blob, Blob):
                for index in range(blob.chunks):
                    self._draft.put(_chunk_name(blob, index), None)

    def _has_expired(self, request: Request) -> bool:
        return self._now > request.made_at + _REQUEST_SECONDS

    def _keep_receipt(self, client: str, receipt: _Receipt) -> None:
        since = self._now - _RECEIPT_SECONDS
        self._meta.receipts = {
            name: it for name, it in self._meta.receipts.items() if it.at > since
        }
        self._meta.receipts[client] = receipt

    def _set_alarm(self) -> None:
        """Restate keeps one timer for the shard, for the instance that is due first."""
        meta = self._meta
        if (due := meta.soonest.get(NOBODY, 0.0)) > self._now:
            at = min(due, self._now + _LONGEST_ALARM_SECONDS)
            if meta.alarm is None or at < meta.alarm:
                meta.alarm = at
                self._ask(self._shard, wire.Alarm(at), at - self._now + 0.001)

    def _spread_news(self, author: str) -> None:
        meta = self._meta
        if author != meta.author:
            meta.author, meta.news_before_author = author, meta.news
        meta.news += 1
        self._ring([client for client in meta.listeners if client != author])

    def _news_for(self, client: str) -> int:
        meta = self._meta
        return meta.news_before_author if client == meta.author else meta.news

    def _ring(self, clients: Iterable[str]) -> None:
        listeners = self._meta.listeners
        self._outcome.rings += [listeners.pop(client) for client in clients if client in listeners]

    def _roster(self) -> dict[str, wire.Lease]:
        return self._draft.get("roster", _decode_roster) or {}

    def _new_node(self) -> int:
        self._meta.last_node += 1
        return self._meta.last_node


def _each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over the items, and go on after `Missing`, so that one fetch can serve them all."""
    results, missing = [], set[str]()
    for item in items:
        try:
            results.append(function(item))
        except Missing as miss:
            missing.update(miss.names)
    if missing:
        raise Missing(missing)
    return results


def _in_pieces(mail: wire.Mail) -> list[wire.Mail]:
    if len(mail) < 2 or len(encode(mail)) <= _PARCEL_BYTES:
        return [mail]
    half = len(mail) // 2
    return _in_pieces(mail[:half]) + _in_pieces(mail[half:])


def _chunk_name(blob: Blob, index: int) -> str:
    return f"blob/{blob.id}/{index}"


def _unused_name(blob: Blob) -> str:
    return f"blob/{blob.id}/unused"
