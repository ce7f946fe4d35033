"""Carries requests to another process and its answers back, through Restate's ingress.

Processes need not reach each other, and accept only what Restate has signed. One invocation of a
shared handler carries the requests for all the shards that the process serves.
"""

import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from msgspec import msgpack

from ripresa.protocol.errors import StoreError, Unreachable
from ripresa.store.restate.wire import Loading, Packed, Request, encode, in_parts

_Call: TypeAlias = Callable[[bytes], Awaitable[bytes]]

_ABANDONED_SECONDS = 60.0
_ERRORS: dict[str, type[StoreError]] = {"loading": Loading, "unreachable": Unreachable}


class _Part(Packed):
    id: str
    index: int
    count: int  # it is 0 in a request for a later part of the answers
    data: bytes


async def send(call: _Call, requests: list[Request], shape: Any) -> list[Any]:
    """The answer to each request, which has that shape or is a `StoreError`."""

    async def exchange(part: _Part) -> _Part:
        return msgpack.decode(await call(encode(part)), type=_Part)

    id, parts = os.urandom(8).hex(), in_parts(encode(requests))
    for index, data in enumerate(parts):
        first = await exchange(_Part(id, index, len(parts), data))
    rest = [(await exchange(_Part(id, index, 0, b""))).data for index in range(1, first.count)]
    return [
        _ERRORS.get(error, StoreError)(data.decode()) if error else msgpack.decode(data, type=shape)
        for error, data in msgpack.decode(b"".join([first.data, *rest]))
    ]


class Exit:
    """The serving end. It keeps the parts of large requests and answers between invocations."""

    def __init__(self, answer: Callable[[list[Request]], Awaitable[list[Any]]]) -> None:
        self._answer = answer
        self._parts: dict[str, tuple[float, list[bytes]]] = {}

    async def receive(self, body: bytes) -> bytes:
        part, now = msgpack.decode(body, type=_Part), time.monotonic()
        self._parts = {id: it for id, it in self._parts.items() if now < it[0] + _ABANDONED_SECONDS}
        if part.index and part.id not in self._parts:
            raise Unreachable("the shard moved during a large request")
        parts = self._parts.pop(part.id)[1] if part.index else []
        index = part.index
        if part.count:
            parts[index:] = [part.data]
            if len(parts) < part.count:
                self._parts[part.id] = now, parts
                return encode(_Part(part.id, index, 0, b""))
            answers = await self._answer(msgpack.decode(b"".join(parts), type=list[Request]))
            index, parts = 0, in_parts(encode(list(map(_packed, answers))))
        if index + 1 < len(parts):
            self._parts[part.id] = now, parts
        return encode(_Part(part.id, index, len(parts), parts[index]))


def _packed(answer: object) -> tuple[str, bytes]:
    if isinstance(answer, Loading):
        return "loading", answer.loader.encode()
    if isinstance(answer, StoreError):
        return "unreachable" if isinstance(answer, Unreachable) else "error", str(answer).encode()
    return "", encode(answer)
