"""One request to a server: from structs to JSON, and back to a struct or an error."""

import os
import re
import ssl
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct

from ripresa.client.errors import AlreadyFinished, InvalidProgram, OperationFailed
from ripresa.protocol import errors
from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Refused, RipresaError, Unreachable
from ripresa.remote.server import Server
from ripresa.server import problems
from ripresa.server.models import ErrorBody, Problem

T = TypeVar("T")

_PARAMETER = re.compile(r"\{[^}]+\}")

_CONNECT_SECONDS = 10.0
_ANSWER_SECONDS = 120.0  # This is added to the wait that a request asks for.

_ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.Refused,
        errors.NotFound,
        errors.Forbidden,
        errors.BadValue,
        errors.SandboxError,
        errors.StoreError,
        AlreadyFinished,
        problems.BadRequest,
        problems.Unauthorized,
        problems.TooLarge,
    )
}


def filled(path: str, subject: Sequence[str]) -> str:
    """Fill in a path's parameters. Dots are escaped too, or ".." would name another route."""
    escaped = (quote(each, safe="", errors="replace").replace(".", "%2E") for each in subject)
    return _PARAMETER.sub(lambda _: next(escaped), path)


class Connection:
    def __init__(self, server: Server) -> None:
        self._url = server.url
        self._client = server.client()

    async def close(self) -> None:
        await self._client.aclose()

    async def request(
        self, method: str, path: str, kind: type[T], given: Struct | None = None, advice: str = ""
    ) -> T:
        """`advice` says how to send the request again safely, if it may have taken effect."""
        doubt = "" if method == "GET" else "; the request may have taken effect"
        doubt += f", so {advice}" if advice else ""
        return self._decoded(await self._send(method, path, given, doubt), kind, doubt)

    async def download(self, path: str) -> AsyncGenerator[bytes, None]:
        """The body of a GET, as it arrives."""
        timeout = httpx.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS)
        with self._explained(""):
            async with self._client.stream("GET", path, timeout=timeout) as response:
                if not response.is_success:
                    await response.aread()
                    self._decoded(response, object, "")  # This raises the server's error.
                async for chunk in response.aiter_bytes():
                    yield chunk

    def _decoded(self, response: httpx.Response, kind: type[T], doubt: str) -> T:
        status = response.status_code
        try:
            if response.is_success:
                # Only 204 has no body. Any other empty answer was truncated, or is a proxy's own.
                content = b"null" if status == httpx.codes.NO_CONTENT else response.content
                return msgspec.json.decode(content, type=kind)
            problem = msgspec.json.decode(response.content, type=ErrorBody).error
        except (msgspec.DecodeError, UnicodeDecodeError):
            fault = (
                "is unavailable" if response.is_server_error else "does not answer as Ripresa does"
            )
            doubt = doubt if response.is_success or response.is_server_error else ""
            raise Unreachable(f"{self._url} {fault} (HTTP {status}){doubt}") from None
        raise _error_of(problem, doubt if response.is_server_error else "")

    async def _send(
        self, method: str, path: str, given: Struct | None, doubt: str
    ) -> httpx.Response:
        patience = _ANSWER_SECONDS + getattr(given, "wait", 0)
        has_body = method in ("POST", "PUT")
        with self._explained(doubt):
            return await self._client.request(
                method,
                path,
                params=None if has_body else msgspec.to_builtins(given),
                content=msgspec.json.encode(given) if has_body else None,
                headers={"content-type": "application/json"} if has_body else None,
                timeout=httpx.Timeout(patience, connect=_CONNECT_SECONDS),
            )

    @contextmanager
    def _explained(self, doubt: str) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise Refused("an argument is not UTF-8 text") from None
        except httpx.InvalidURL:
            raise Refused("an argument is too long for a URL") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(f"cannot reach {self._url}: {_reason(error)}") from None
        except httpx.RequestError as error:
            raise Unreachable(f"no answer from {self._url}: {_reason(error)}{doubt}") from None


def _reason(error: BaseException) -> str:
    """The operating system's reason, which is at the bottom of the chain of exceptions."""
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    if isinstance(error, httpx.ProxyError):
        return f"the proxy answered {error}"
    while not isinstance(error, ssl.SSLError) and (cause := error.__cause__ or error.__context__):
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return (error.strerror if isinstance(error, OSError) else "") or "the connection was lost"


def _error_of(problem: Problem, doubt: str) -> RipresaError:
    if problem.diagnostics:
        return InvalidProgram(problem.source or Source("python", "", {}), problem.diagnostics)
    if problem.cause:
        return OperationFailed(problem.cause)
    return _ERRORS.get(problem.type, RipresaError)(problem.message + doubt)
