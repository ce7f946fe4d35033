"""One invocation of a shard's exclusive handler, which gives this process the shard's lock.

For about a second it applies whatever requests the process has for the shard, a batch to each
journal entry. A batch is durable when Restate has confirmed its entry. The state is written once,
at the end. That is safe because Restate runs no other session of the shard until this one has
ended, here or, after a crash, in another process that replays the journal.

Whatever depends on this process, such as its cache or its clock, is decided inside `ctx.run`.
"""

import asyncio
import logging
from typing import TypeAlias

from msgspec import msgpack
from restate import ObjectContext, RunOptions
from restate.serde import BytesSerde

from ripresa.protocol.errors import StoreError, Unreachable
from ripresa.store.restate.listing import LISTED, line_of
from ripresa.store.restate.shard.draft import VOID, Draft, Missing
from ripresa.store.restate.shard.records import LEDGER, OUTBOX, PART, RECORD, decode_record
from ripresa.store.restate.shard.shard import Shard, Waiting
from ripresa.store.restate.shard.turn import Outcome, Turn
from ripresa.store.restate.shard.view import View
from ripresa.store.restate.wire import Packed, Tagged, encode, in_parts

log = logging.getLogger("ripresa")

BYTES = BytesSerde()
AS_BYTES = RunOptions(serde=BYTES)

_META = "meta"
_SESSION_SECONDS = 1.0
_SESSION_BYTES = 2 << 20


class _Meta(Packed):
    stamp: str
    parts: dict[str, int]  # for each value that is stored in parts, how many there are


class _Fetch(Tagged):
    names: list[str]


class _Write(Tagged):
    writes: dict[str, bytes]
    wipes: bool
    is_last: bool


_Decision: TypeAlias = _Fetch | _Write

_decode_decision = msgpack.Decoder(_Decision).decode
decode_part = msgpack.Decoder(tuple[int, bool, bytes]).decode


class Session:
    _meta: _Meta
    _view: View

    def __init__(self, ctx: ObjectContext, shard: Shard) -> None:
        self._ctx = ctx
        self._shard = shard
        self._batch: list[Waiting] = []
        self._outcome: Outcome | None = None  # of the batch, until Restate has confirmed it
        self._parts: list[bytes] = []
        self._bytes = 0
        # A group of commits waits for its slowest shard, so all sessions end at the same moments.
        now = asyncio.get_running_loop().time()
        end = (now // _SESSION_SECONDS + 1) * _SESSION_SECONDS
        end += _SESSION_SECONDS if end - now < _SESSION_SECONDS / 4 else 0
        # A session that this process did not ask for is a replay, or was meant for another.
        self._until = end if shard.is_wanted else now

    async def run(self) -> None:
        shard, meta = self._shard, await self._ctx.get(_META, BYTES)
        self._meta = msgpack.decode(meta, type=_Meta) if meta else _Meta("", {})
        self._view, is_whole = shard.attach(self._meta.stamp), False
        timer = asyncio.get_running_loop().call_at(self._until + 0.002, shard.wake_session)
        try:
            await self._take_batches()
            self._flush()
            is_whole = True
        finally:
            timer.cancel()
            shard.fail(self._batch, Unreachable("Restate interrupted an invocation"))
            shard.detach(self._view, is_whole)

    async def _take_batches(self) -> None:
        while True:
            decision = await self._next_decision()
            if isinstance(decision, _Fetch):
                await self._fetch(decision.names)
                continue
            if decision.wipes:
                self._ctx.clear_all()
                self._meta.parts.clear()
                self._view = self._shard.attach(self._meta.stamp)  # which starts a new view
            self._view.wrote(decision.writes)
            if self._outcome is not None:  # or this is a replay
                self._shard.answer(self._batch, self._outcome)
                self._batch, self._outcome = [], None
                await asyncio.sleep(0)  # the callers go on before the next entry is prepared
            if decision.is_last:
                return

    async def _fetch(self, names: list[str]) -> None:
        pending = [[self._ctx.get(part, BYTES) for part in self._names(name)] for name in names]
        for name, parts in zip(names, pending, strict=True):
            self._view.fetched(name, value := b"".join([await part or VOID for part in parts]))
            self._bytes += len(value)

    def _flush(self) -> None:
        if not self._view.unflushed:
            return
        for name, value in self._view.unflushed.items():
            self._set(name, value)
            if name.startswith(RECORD):
                key = name[len(RECORD) :]
                self._set(LISTED + key, value and line_of(key, decode_record(value)))
        self._meta.stamp = self._view.stamp = self._ctx.request().id
        self._ctx.set(_META, encode(self._meta), BYTES)

    def _set(self, name: str, value: bytes) -> None:
        parts = in_parts(value)
        for stale in self._names(name)[len(parts) :]:
            self._ctx.clear(stale)
        self._meta.parts.pop(name, None)
        if len(parts) > 1:
            self._meta.parts[name] = len(parts)
        for part_name, part in zip(self._names(name), parts, strict=False):
            self._ctx.set(part_name, part, BYTES)

    def _names(self, name: str) -> list[str]:
        return [name, *(f"{PART}{n:06}/{name}" for n in range(1, self._meta.parts.get(name, 1)))]

    async def _next_decision(self) -> _Decision:
        parts: list[bytes] = []
        while True:
            entry = await self._ctx.run_typed("", self._next_part, AS_BYTES)
            index, is_last, part = decode_part(entry)
            parts[index:] = [part]  # after a crash between two parts, they start again
            self._bytes += len(part)
            if is_last:
                return _decode_decision(b"".join(parts))

    async def _next_part(self) -> bytes:
        if not self._parts:
            parts = in_parts(encode(await self._decide()))
            self._parts = [encode((n, n == len(parts) - 1, it)) for n, it in enumerate(parts)]
        return self._parts.pop(0)

    async def _decide(self) -> _Decision:
        shard, view = self._shard, self._view
        if missing := [name for name in (LEDGER, OUTBOX) if view.get(name) is None]:
            return _Fetch(missing)
        if not self._batch and self._bytes < _SESSION_BYTES:
            self._batch = await shard.next_batch(view, self._until)
        requests = [request for request, _ in self._batch]
        try:
            turn = Turn(shard.number, Draft(view.get), shard.now())
            self._outcome = outcome = turn.take(requests, shard.delivered)
        except Missing as miss:
            return _Fetch(miss.names)
        except Exception as error:  # Restate would retry for ever, and block the shard
            log.exception("shard %d cannot take a request", shard.number)
            shard.fail(self._batch, StoreError(f"a shard cannot take a request: {error!r}"))
            return _Write({}, wipes=False, is_last=True)
        return _Write(outcome.writes, outcome.wipes, is_last=not requests)
