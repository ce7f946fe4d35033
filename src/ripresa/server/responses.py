"""Writing answers, straight to ASGI."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple, TypeAlias

import msgspec
from starlette.types import Send

from ripresa.server.models import ErrorBody, Problem

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
BINARY = "application/octet-stream"

_ALWAYS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))

encode = msgspec.json.Encoder().encode


class Text(NamedTuple):
    """An answer that is not JSON."""

    body: str
    media_type: str


class EventStream(NamedTuple):
    chunks: AsyncGenerator[bytes, None]


class Download(NamedTuple):
    """A file that is sent as it is made."""

    chunks: AsyncGenerator[bytes, None]


async def answer(send: Send, value: object, status: int = 200, headers: Headers = ()) -> None:
    if isinstance(value, EventStream):
        await _stream(send, value.chunks, EVENT_STREAM)
        return
    if isinstance(value, Download):
        await _stream(send, value.chunks, BINARY)
        return
    body = b""
    if status != 204:
        body, kind = (
            (value.body.encode(), value.media_type)
            if isinstance(value, Text)
            else (encode(value), JSON)
        )
        headers = [
            (b"content-type", kind.encode()),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]
    await send({"type": "http.response.start", "status": status, "headers": [*headers, *_ALWAYS]})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, status: int, problem: Problem, headers: Headers = ()) -> None:
    if status == 401:
        headers = [(b"www-authenticate", b"Bearer"), *headers]
    await answer(send, ErrorBody(problem), status, headers)


async def _stream(send: Send, chunks: AsyncGenerator[bytes, None], media_type: str) -> None:
    headers = [(b"content-type", media_type.encode()), (b"x-accel-buffering", b"no"), *_ALWAYS]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    async with aclosing(chunks):
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body", "body": b""})
