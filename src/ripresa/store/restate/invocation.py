"""One invocation of a shard's exclusive handler.

It applies the request that it was invoked with, and then, for a moment, those of the process that
serves it: they cost one journal entry each, instead of an invocation. A request counts as applied
when Restate has confirmed that entry. The state is written once, at the end, which is safe because
Restate runs nothing else on the object until this invocation has ended, here or elsewhere.

All that depends on this process, such as its cache or its clock, is decided inside `ctx.run`.
"""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

from msgspec import msgpack
from restate import ObjectContext, RunOptions
from restate.serde import BytesSerde

from ripresa.store.restate.channel import Channel
from ripresa.store.restate.cluster import Clock
from ripresa.store.restate.shard.draft import VOID, Draft, Missing
from ripresa.store.restate.shard.turn import META, Declined, Outcome, Turn
from ripresa.store.restate.wire import NOBODY, Reply, Request, Tagged, encode

log = logging.getLogger("ripresa")

BYTES = BytesSerde()
HANDLER = "take"

_AS_BYTES = RunOptions(serde=BYTES)
# Restate refuses a journal entry of more than 32 MiB.
_PART_BYTES = 4 << 20
_GENERATION_BYTES = 4 << 20
_BYTES_PER_NAME = 200


class _Fetch(Tagged):
    names: list[str]


class _Applied(Tagged):
    outcome: Outcome
    reply: bytes  # only for the request that came with the invocation
    is_last: bool


_Decision: TypeAlias = _Fetch | _Applied | None

_decode_decision = msgpack.Decoder(_Decision).decode
_decode_part = msgpack.Decoder(tuple[int, bool, bytes]).decode


class Cache:
    """The recently used part of a shard's state."""

    def __init__(self) -> None:
        self._young: dict[str, bytes] = {}
        self._old: dict[str, bytes] = {}
        self._young_bytes = 0

    def get(self, name: str) -> bytes | None:
        value = self._young.get(name)
        if value is None and (value := self._old.pop(name, None)) is not None:
            self.put(name, value)
        return value

    def put(self, name: str, value: bytes) -> None:
        before = self._young.get(name)
        self._young_bytes += len(value) - (-_BYTES_PER_NAME if before is None else len(before))
        self._young[name] = value

    def trim(self) -> None:
        if self._young_bytes > _GENERATION_BYTES:
            self._old = self._young if self._young_bytes < 4 * _GENERATION_BYTES else {}
            self._young, self._young_bytes = {}, 0


class Invocation:
    def __init__(
        self,
        ctx: ObjectContext,
        service: str,
        channels: Sequence[Channel],
        clock: Clock,
        request: Request,
    ) -> None:
        self._ctx = ctx
        self._service = service
        self._channels = channels
        self._channel = channels[int(ctx.key())]
        self._clock = clock
        self._first = request
        self._request: Request | None = request
        self._reply: Reply | None = None
        self._cache = Cache()
        self._parts: list[bytes] = []
        self._began = asyncio.get_running_loop().time()

    async def run(self, caches: dict[int, Cache]) -> bytes:
        """The reply to the first request."""
        ctx, shard = self._ctx, self._channel.shard
        meta = await ctx.get(META, BYTES) or VOID
        # The cache is put back only on success, so it never holds half of an invocation's writes.
        if (cache := caches.pop(shard, None)) and cache.get(META) == meta:
            self._cache = cache
        self._cache.put(META, meta)
        with self._channel.attended(self._first.client):
            reply, writes = await self._take_requests()
        for name, value in writes.items():
            if value:
                ctx.set(name, value, BYTES)
            else:
                ctx.clear(name)
        self._cache.trim()
        caches[shard] = self._cache
        return reply

    async def _take_requests(self) -> tuple[bytes, dict[str, bytes]]:
        reply, writes = b"", dict[str, bytes]()
        while decision := await self._next_decision():
            if isinstance(decision, _Fetch):
                values = [self._ctx.get(name, BYTES) for name in decision.names]
                for name, value in zip(decision.names, values, strict=True):
                    self._cache.put(name, await value or VOID)
                continue
            reply = reply or decision.reply
            writes |= decision.outcome.writes
            self._release(decision.outcome)
            if decision.is_last:
                break
        return reply, writes

    def _release(self, outcome: Outcome) -> None:
        for name, value in outcome.writes.items():
            self._cache.put(name, value)
        for shard, request, seconds in outcome.sends:
            delay = timedelta(seconds=seconds) if seconds else None
            self._ctx.generic_send(self._service, HANDLER, request, str(shard), delay)
            if delay is None:
                self._channels[shard].expect_send()
        for awakeable in outcome.rings:
            self._ctx.resolve_awakeable(awakeable, b"", BYTES)
        if self._request is not None and self._reply is not None:  # or this is a replay
            self._channel.answer(self._request, self._reply)
        self._request = self._reply = None

    async def _next_decision(self) -> _Decision:
        parts: list[bytes] = []
        while True:
            entry = await self._ctx.run_typed("", self._next_part, _AS_BYTES)
            index, is_last, part = _decode_part(entry)
            parts[index:] = [part]  # after a crash between two parts, they start again
            if is_last:
                return _decode_decision(b"".join(parts))

    async def _next_part(self) -> bytes:
        if not self._parts:
            data = encode(await self._decide())
            self._parts = [
                encode((index, at + _PART_BYTES >= len(data), data[at : at + _PART_BYTES]))
                for index, at in enumerate(range(0, len(data), _PART_BYTES))
            ]
        return self._parts.pop(0)

    async def _decide(self) -> _Decision:
        channel = self._channel
        request = self._request = self._request or await channel.next_request(self._began)
        if request is None:
            return None
        try:
            turn = Turn(
                channel.shard, Draft(self._cache.get), self._clock.now(), self._ctx.request().id
            )
            outcome, self._reply = turn.take(request)
        except Missing as missing:
            return _Fetch(missing.names)
        except Exception as error:
            if request.client == NOBODY:
                raise  # nobody would send this mail again, so Restate must go on trying
            if not isinstance(error, Declined):
                log.exception("shard %d cannot take a request", channel.shard)
            reason = str(error) or repr(error)
            outcome, self._reply = Outcome(), Reply([], [], [], [], {}, 0, reason)
        reply = encode(self._reply) if request is self._first else b""
        return _Applied(outcome, reply, not channel.expects_more(request, self._began))
