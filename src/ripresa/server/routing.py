"""From an annotated function to a route that checks the token, and decodes and encodes by msgspec.

A handler takes a `Call`, the parameters of its path, and perhaps a `query` and a `body`. Its
annotations and its docstring are also what the OpenAPI document says of it.
"""

import codecs
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, get_origin, get_type_hints

import msgspec
from starlette import types as asgi
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route

from ripresa.protocol.errors import StoreError
from ripresa.protocol.policy import Subject
from ripresa.runtime.run import Run
from ripresa.server import owners, responses
from ripresa.server.access import require_exposed, require_scopes
from ripresa.server.models import Scope, Token
from ripresa.server.problems import BadRequest, TooLarge, Unauthorized, problem_of
from ripresa.server.service import Service

T = TypeVar("T")
H = TypeVar("H", bound=Callable[..., Awaitable[object]])


class Call:
    """One request, by a known token."""

    def __init__(self, service: Service, request: Request, secret: str, token: Token) -> None:
        self.service = service
        self.runtime = service.runtime
        self.request = request
        self.token = token
        self._secret = secret

    def require_exposed(self, op: str, subject: Subject, name: str) -> None:
        confined, operators = self.service.confinement, self.runtime.policies
        require_exposed(self.token, confined, operators, op, subject, name)

    async def run_to_act_on(self, id: str) -> Run:
        return await owners.run_to_act_on(self.runtime, self.token, id)

    async def patiently(self, work: Awaitable[T], seconds: float) -> T:
        """Raises `TimeoutError` once that time has passed, or the call is over."""
        try:
            return await self.service.patiently(work, seconds, self.is_over)
        except TimeoutError:
            await _authenticate(self.service, self._secret)
            raise

    async def is_over(self) -> bool:
        """Whether the server is stopping, the client has left, or its token has been revoked."""
        if not (self.service.closing or await self.request.is_disconnected()):
            with suppress(StoreError):
                return await self.service.tokens.authenticate(self._secret) is None
        return True


class Endpoint:
    def __init__(
        self, method: str, path: str, scopes: tuple[Scope, ...], handler: Callable[..., Any]
    ) -> None:
        self.method = method
        self.path = path
        self.scopes = scopes
        self.handler = handler
        hints = get_type_hints(handler)
        self.query, self.body, self.result = hints.get("query"), hints.get("body"), hints["return"]
        self.status = 204 if self.result is type(None) else 200
        self._decode = msgspec.json.Decoder(self.body or Any).decode
        fields = msgspec.structs.fields(self.query) if self.query else ()
        self._repeatable = {each.name for each in fields if get_origin(each.type) is tuple}

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        service: Service = scope["app"].state.service
        request, token = Request(scope, receive), None
        try:
            secret = _bearer(request)
            token = await _authenticate(service, secret)
            require_scopes(token, *self.scopes)
            arguments = await self._arguments(request, service.settings.body_bytes)
            value = await self.handler(Call(service, request, secret, token), **arguments)
        except ClientDisconnect:
            pass
        except Exception as error:
            may_read = token is not None and "read" in token.scopes
            await responses.refuse(send, *problem_of(error, may_read=may_read))
        else:
            await responses.answer(send, value, self.status)

    async def _arguments(self, request: Request, most: int) -> dict[str, Any]:
        arguments = dict(request.path_params)
        try:
            if self.query:
                given = request.query_params
                found = {k: given.getlist(k) if k in self._repeatable else given[k] for k in given}
                arguments["query"] = msgspec.convert(found, self.query, strict=False)
            elif self.method != "GET" and request.query_params:
                # To ignore `?dry_run=true` or `?id=1` would be to do what was not asked for.
                name = next(iter(request.query_params))
                raise BadRequest(f"this route takes no query, and got {name!r:.80}; use the body")
            if self.body:
                data = await _body(request, most)
                arguments["body"] = self._decode(data.removeprefix(codecs.BOM_UTF8) or b"{}")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadRequest(f"{error!s:.500}".replace("`$.", "`")) from None
        except RecursionError:
            raise BadRequest("the body nests too deeply") from None
        return arguments


class Routes:
    """A group of routes. Each needs a token with all the scopes given; with none, any token."""

    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []

    def add(self, method: str, path: str, *scopes: Scope) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.endpoints.append(Endpoint(method, path, scopes, handler))
            return handler

        return register

    def get(self, path: str, *scopes: Scope) -> Callable[[H], H]:
        return self.add("GET", path, *scopes)

    def post(self, path: str, *scopes: Scope) -> Callable[[H], H]:
        return self.add("POST", path, *scopes)

    def install(self, app: Starlette) -> None:
        app.router.routes += [Route(e.path, e, methods=[e.method]) for e in self.endpoints]


def _bearer(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a token in the header `Authorization: Bearer TOKEN`")
    return secret.strip()


async def _authenticate(service: Service, secret: str) -> Token:
    token = await service.tokens.authenticate(secret)
    if token is None:
        raise Unauthorized("the token is unknown, or has been revoked")
    return token


async def _body(request: Request, most: int) -> bytes:
    chunks, size = [], 0
    if int(request.headers.get("content-length", 0)) <= most:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > most:
                break
        else:
            return b"".join(chunks)
    raise TooLarge(f"the body is over `[server] body_bytes` ({most:,})")
