"""Moves a store of format 1, which was four objects of one service, into the shards.

1. The old service is declared anew, as format 2 and migrating, so release 0.1.0 refuses the store.
2. Its interrupted invocations are replayed here, because they can hold acknowledged commits.
3. Its state is loaded into the shards as a dump, whole or not at all.
4. The old state is deleted, and the label is taken off.

Each step is safe to repeat, so after a crash the next process starts again from the first.
Format 1 stored everything as msgpack arrays, which are read here by position.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any

import restate
from msgspec.msgpack import decode

from ripresa.protocol.errors import Refused, StoreError
from ripresa.store.contract import Dumped, DumpedEntry, DumpedInstance, DumpedMessage
from ripresa.store.heads import decode_head
from ripresa.store.restate.cluster import Rejected
from ripresa.store.restate.dumping import Copy
from ripresa.store.restate.endpoint import BINARY, FORMAT_LABEL, MIGRATING, new_service
from ripresa.store.restate.link import PATIENCE_SECONDS, Link
from ripresa.store.restate.location import Location
from ripresa.store.restate.shard.session import AS_BYTES, BYTES, decode_part
from ripresa.store.restate.wire import FORMAT, encode

_OLD_SHARDS = range(4)
# Release 0.1.0 cannot read these two requests, so only this module answers them.
_SEAL, _CLEAR = encode("seal"), encode("clear")
_LATE = "late/"


def is_needed(labels: dict[str, str]) -> bool:
    return int(labels[FORMAT_LABEL]) < FORMAT or MIGRATING in labels


async def migrate(
    link: Link, labels: dict[str, str], load: Callable[[AsyncIterable[Dumped]], Awaitable[None]]
) -> None:
    deployment, name = link.deployment, link.location.service
    old = (await deployment.registry())[name]
    for each in old if MIGRATING not in labels else ():
        url = each.uri.rpartition("/")[0]
        is_old = name not in each.uri  # or another process has just begun to migrate
        if is_old and url != deployment.own_url and await deployment.answers(url):
            raise StoreError(
                f"{link.location} has to be migrated, but Ripresa 0.1.0 has it open at {url}:"
                " stop every such process first"
            )

    async def declare(migrating: bool) -> None:
        for each in old:
            await deployment.move_here(name, each, migrating)

    async def tell_old_shards(request: bytes) -> None:
        """Repeat it, with the service moved here, until no old invocation is left to run."""
        deadline = time.monotonic() + 3 * PATIENCE_SECONDS
        while time.monotonic() < deadline:
            await declare(migrating=True)
            with suppress(StoreError):
                for shard in _OLD_SHARDS:
                    await link.ingress.call("POST", f"/{name}/{shard}/take", 3.0, data=request)
                if not await _invocations(link, "= 'take' AND status != 'scheduled'"):
                    return
            await asyncio.sleep(0.1)
        raise StoreError(f"cannot migrate {link.location}: its old invocations do not end")

    await tell_old_shards(_SEAL)
    await deployment.repair()
    with suppress(Refused):  # the shards are not empty, so an earlier attempt got this far
        await load(_old_items(link))
    await tell_old_shards(_CLEAR)
    for id in await _invocations(link, "= 'listen' OR status = 'scheduled'"):
        with suppress(Rejected):  # it has ended meanwhile
            await link.admin.call("PATCH", f"/invocations/{id}/kill", PATIENCE_SECONDS)
    await declare(migrating=False)


def service(location: Location) -> restate.VirtualObject:
    """The service that bears the store's labels. Its handlers have the names of format 1's."""
    old = new_service(location.service)
    too_old = f"the store has format {FORMAT} now; upgrade Ripresa"

    @old.handler(**BINARY)
    async def take(ctx: restate.ObjectContext, body: bytes) -> bytes:
        await _replay(ctx, location.service, body)
        if body == _CLEAR:
            ctx.clear_all()
        # A process of the release that still gets to serve reads this, and refuses to write.
        ctx.set("meta", encode([FORMAT, len(_OLD_SHARDS), ""]), BYTES)
        if body not in (_SEAL, _CLEAR):
            raise restate.TerminalError(too_old, 400)
        return b""

    @old.handler(kind="shared", **BINARY)
    async def listen(ctx: restate.ObjectSharedContext, _: bytes) -> bytes:
        raise restate.TerminalError(too_old, 400)

    return old


async def _replay(ctx: restate.ObjectContext, name: str, body: bytes) -> None:
    """Repeat the commands in an old journal, and write the state that it had decided on."""
    writes: dict[str, bytes] = {}
    parts: list[bytes] = []
    is_applied = body in (_SEAL, _CLEAR)

    async def end() -> bytes:
        """Apply nothing new. Messages between old shards were acknowledged, so put them aside."""
        decision = None
        if not is_applied and (changes := decode(body)[0]) and changes[0][0] == "Parcel":
            _, source, sent, mail, _ = changes[0]
            late = f"{_LATE}{source}/{sent[int(ctx.key())][source]:020}/{time.time_ns()}"
            decision = ["_Applied", [{late: encode(mail)}, [], []], b"", True]
        return encode((0, True, encode(decision)))

    await ctx.get("meta", BYTES)
    while True:
        index, is_last_part, part = decode_part(await ctx.run_typed("", end, AS_BYTES))
        parts[index:] = [part]
        if not is_last_part:
            continue
        if (decision := decode(b"".join(parts))) is None:
            break
        if decision[0] == "_Fetch":
            for value in [ctx.get(each, BYTES) for each in decision[1]]:
                await value
            continue
        _, (written, sends, rings), _, is_last = decision
        writes, is_applied = writes | written, True
        for shard, request, seconds in sends:
            ctx.generic_send(name, "take", request, str(shard), timedelta(seconds=seconds) or None)
        for awakeable in rings:
            ctx.resolve_awakeable(awakeable, b"", BYTES)
        if is_last:
            break
    for each, data in writes.items():
        if data:
            ctx.set(each, data, BYTES)
        else:
            ctx.clear(each)


async def _invocations(link: Link, handler_test: str) -> list[str]:
    rows = link.admin.rows(
        "SELECT id FROM sys_invocation_status WHERE status != 'completed'"
        f" AND target_service_name = '{link.location.service}'"
        f" AND (target_handler_name {handler_test})"
    )
    return [row["id"] async for row in rows]


async def _old_items(link: Link) -> AsyncIterator[Dumped]:
    with closing(Copy()) as copy:
        await copy.scan(link.admin, [link.location.service], {str(n): n for n in _OLD_SHARDS})
        for shard in _OLD_SHARDS:
            for item in _items_of(copy, shard):
                yield item


def _items_of(copy: Copy, shard: int) -> Iterator[Dumped]:
    def whole(value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        where, id, chunks = value
        return b"".join(decode(copy.get(where, f"blob/{id}/{n}")) for n in range(chunks))

    def rows(stored: Any) -> Iterator[bytes]:
        if stored is not None:
            prefix, first, end, tail, *_ = stored
            for number in range(first, end):
                if segment := copy.get(shard, f"{prefix}/{number}"):
                    yield from (whole(value) for _, value in decode(segment))
            yield from (whole(value) for _, value in tail)

    for name, value in copy.under(shard, "record/"):
        key = name.removeprefix("record/")
        version, head, _, holder, wake_at, _, log, inbox, _ = decode(value)
        if head is not None:
            yield DumpedInstance(key, version, decode_head(whole(head), key), wake_at, bool(holder))
        yield from (DumpedEntry(key, data) for data in rows(log))
        if not key.startswith("worker/"):
            yield from (DumpedMessage(key, data) for data in rows(inbox))
    for _, mail in copy.under(shard, _LATE):
        for key, message in decode(mail):
            if not key.startswith("worker/"):
                yield DumpedMessage(key, whole(message))
