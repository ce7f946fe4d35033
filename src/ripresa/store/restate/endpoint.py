"""The service that Restate calls. Every process that opens the store can serve it."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import restate
from msgspec import DecodeError, json, msgpack
from uvicorn import Config
from uvicorn.protocols.http.zttp_h2_impl import ZttpH2Protocol
from uvicorn.server import ServerState

from ripresa.protocol.errors import StoreError
from ripresa.store.restate import wire
from ripresa.store.restate.channel import Channel
from ripresa.store.restate.cluster import Clock
from ripresa.store.restate.invocation import BYTES, HANDLER, Cache, Invocation
from ripresa.store.restate.location import Location, bad_key

T = TypeVar("T")

LISTEN_HANDLER = "listen"
FORMAT_LABEL = "ripresa.format"
SHARDS_LABEL = "ripresa.shards"

_CLOSING_SECONDS = 1.0
# Restate moves a deployment only to a process that declares the same protocol versions. So they are
# fixed here, and do not depend on the version of the SDK.
_PROTOCOLS = {"minProtocolVersion": 5, "maxProtocolVersion": 7}
_BINARY: dict[str, Any] = {
    "accept": "*/*",
    "content_type": "application/octet-stream",
    "input_serde": BYTES,
    "output_serde": BYTES,
}
# An invocation may hold commits that were acknowledged, so it must go on until a worker is back.
_FOR_EVER = restate.InvocationRetryPolicy(
    initial_interval=timedelta(milliseconds=20),
    max_interval=timedelta(milliseconds=500),
    max_attempts=2**31 - 1,
    on_max_attempts="pause",
)

_decode_listen = msgpack.Decoder(wire.Listen).decode


def _shards(service: str, channels: Sequence[Channel], clock: Clock) -> restate.VirtualObject:
    caches: dict[int, Cache] = {}
    keys = {str(channel.shard) for channel in channels}
    shards = restate.VirtualObject(
        service,
        description="A Ripresa store. Killing one of its invocations can lose committed work.",
        metadata={FORMAT_LABEL: str(wire.FORMAT), SHARDS_LABEL: str(wire.SHARDS)},
        # These timeouts add up to how long a paused process can block a shard.
        inactivity_timeout=timedelta(seconds=2),
        abort_timeout=timedelta(seconds=3),
        journal_retention=timedelta(0),
        idempotency_retention=timedelta(0),  # or it keeps every reply for a day
        state_preload=False,
        invocation_retry_policy=_FOR_EVER,
        explicit_cancellation=True,  # no handler checks for it, so cancelling does nothing
    )

    def read(ctx: restate.ObjectSharedContext, decode: Callable[[bytes], T], body: bytes) -> T:
        if ctx.key() not in keys:
            raise restate.TerminalError("there is no such shard", 400)
        try:
            return decode(body)
        except DecodeError as error:
            raise restate.TerminalError(
                f"this is not a request of Ripresa's: {error}", 400
            ) from None

    @shards.handler(HANDLER, **_BINARY)
    async def take(ctx: Any, body: bytes) -> bytes:
        request = read(ctx, wire.decode_request, body)
        return await Invocation(ctx, service, channels, clock, request).run(caches)

    @shards.handler(
        LISTEN_HANDLER, "shared", inactivity_timeout=timedelta(milliseconds=50), **_BINARY
    )
    async def listen(ctx: restate.ObjectSharedContext, body: bytes) -> bytes:
        """Ends when the shard has news. Until then it is suspended, and costs nothing."""
        change = read(ctx, _decode_listen, body)
        change.awakeable, rung = ctx.awakeable(BYTES)
        ctx.generic_send(service, HANDLER, wire.encode(wire.Request([change])), ctx.key())
        await rung
        return b""

    return shards


class Endpoint:
    def __init__(self, server: asyncio.Server, state: ServerState) -> None:
        self._server = server
        self._state = state
        self.address: tuple[str, int] = server.sockets[0].getsockname()[:2]

    @classmethod
    async def bind(
        cls, location: Location, channels: Sequence[Channel], clock: Clock
    ) -> "Endpoint":
        """Takes its address, and refuses connections until `serve`."""
        shards = _shards(location.service, channels, clock)
        try:
            app = restate.app([shards], "bidi", location.keys)
        except Exception:  # the SDK's class for a bad key is private
            raise bad_key() from None
        await asyncio.to_thread(asyncio.run, _first_request(app))
        config = Config(
            _declaring_fixed_protocols(app),
            http=ZttpH2Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=3600,
        )
        state = ServerState()

        def connection() -> ZttpH2Protocol:
            protocol = ZttpH2Protocol(config, state, {})
            protocol.access_log = False  # the setting of that name would silence the host's too
            return protocol

        host, port = location.listen
        try:
            loop = asyncio.get_running_loop()
            return cls(await loop.create_server(connection, host, port, start_serving=False), state)
        except OSError as error:
            raise _cannot_listen(location.listen, error) from None

    async def serve(self) -> None:
        try:
            await asyncio.create_task(self._server.start_serving(), context=contextvars.Context())
        except OSError as error:  # two can bind the same port, but only one can listen there
            raise _cannot_listen(self.address, error) from None

    async def close(self, under_way: Callable[[], bool]) -> None:
        """Stop serving. Restate retries on another process any invocation that is still open."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CLOSING_SECONDS
        self._server.close()
        while under_way() and loop.time() < deadline:
            await asyncio.sleep(0.001)
        for connection in list(self._state.connections):
            connection.transport.close()
        if self._state.tasks:
            _, stuck = await asyncio.wait(self._state.tasks, timeout=_CLOSING_SECONDS)
            for task in stuck:
                task.cancel()


def _cannot_listen(address: tuple[str, int], error: OSError) -> StoreError:
    return StoreError(f"cannot listen for Restate on {address[0]}:{address[1]}: {error}")


def _declaring_fixed_protocols(app: Any) -> Any:
    async def serve(scope: dict[str, Any], receive: Any, send: Any) -> None:
        async def amend(event: dict[str, Any]) -> None:
            if event.get("body", b"").startswith(b"{"):  # the manifest, not a refusal
                event["body"] = json.encode(json.decode(event["body"]) | _PROTOCOLS)
            await send(event)

        await app(scope, receive, amend if scope["path"].endswith("/discover") else send)

    return serve


async def _first_request(app: Any) -> None:
    """The SDK hooks SIGTERM at its first request, unless that comes from another thread."""

    async def ignore(_: object) -> None:
        pass

    await app({"type": "http", "path": "/health"}, None, ignore)
