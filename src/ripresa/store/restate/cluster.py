"""HTTP to the nodes of a Restate cluster, any of which may be down."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from msgspec import DecodeError, json

from ripresa.protocol.errors import Unreachable

_CONNECT_SECONDS = 2.0
_SQL_SILENCE_SECONDS = 60.0
_ROW = re.compile(rb"\{[^{}]*\}")


class Rejected(Unreachable):
    """Restate answered with an error. It counts as temporary unless a caller knows better."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            text = str(json.decode(body)["message"])
        except (DecodeError, LookupError, TypeError):
            text = body[:200].decode(errors="replace")
        super().__init__(f"Restate answered {status}: {' '.join(text.split())}")
        self.status = status


class Clock:
    """The local clock, shifted as little as it takes to agree with Restate's Date headers."""

    def __init__(self) -> None:
        self._offset = 0.0

    def now(self) -> float:
        return time.time() + self._offset

    def saw(self, date: str, asked_at: float) -> None:
        second = parsedate_to_datetime(date).timestamp()
        # Restate's HTTP server may use a date for up to a second after it has passed.
        self._offset = min(max(self._offset, second - time.time()), second + 2 - asked_at)


class Nodes:
    """The same API on each node. It stays with one for as long as that one works."""

    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str], clock: Clock) -> None:
        self._clock = clock
        self._http = http
        self._urls = urls
        self._current = 0

    def move_on(self) -> None:
        self._current = (self._current + 1) % len(self._urls)

    async def call(self, method: str, path: str, seconds: float, **options: Any) -> bytes:
        """Try the nodes in turn, for `seconds` each. The request must be safe to repeat."""
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS)
        first, troubles = self._current, []
        for node in [*range(first, len(self._urls)), *range(first)]:
            url, asked_at = self._urls[node], time.time()
            try:
                async with self._http.request(
                    method, url + path, timeout=timeout, allow_redirects=False, **options
                ) as response:
                    body = await response.read()
            except (aiohttp.ClientError, OSError) as error:
                troubles.append(f"{url} ({_reason(error)})")
                if node == self._current:
                    self.move_on()
                continue
            with suppress(ValueError):
                self._clock.saw(response.headers.get("date", ""), asked_at)
            if response.status >= 300:
                raise Rejected(response.status, body)
            return body
        raise Unreachable(f"cannot reach Restate at {', '.join(troubles)}")

    async def rows(self, query: str) -> AsyncIterator[dict[str, Any]]:
        """Stream the result of a query from the admin API. No value may have a brace in it."""
        timeout = aiohttp.ClientTimeout(
            sock_connect=_CONNECT_SECONDS, sock_read=_SQL_SILENCE_SECONDS
        )
        url, headers, unread = self._urls[self._current], {"accept": "application/json"}, []
        try:
            async with self._http.post(
                f"{url}/query",
                json={"query": query},
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    raise Rejected(response.status, await response.read())
                await response.content.readexactly(len(b'{"rows":['))
                async for chunk in response.content.iter_any():
                    unread.append(chunk)
                    if b"}" in chunk:
                        whole, brace, rest = b"".join(unread).rpartition(b"}")
                        unread = [rest]
                        for row in _ROW.findall(whole + brace):
                            yield json.decode(row)
        except (aiohttp.ClientError, OSError, EOFError) as error:
            self.move_on()
            raise Unreachable(f"cannot reach Restate at {url} ({_reason(error)})") from None


async def refuses(host: str, port: int) -> bool:
    """Whether it is certain that nothing listens there."""
    try:
        async with asyncio.timeout(0.2):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, host, port
            )
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    transport.close()
    return False


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(getattr(error, "os_error", None), ConnectionRefusedError):
        return "connection refused"
    return str(error)
