"""The HTTP/2 server that Restate calls. Every process that opens the store runs one."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

import restate
from msgspec import DecodeError, json
from uvicorn import Config
from uvicorn.protocols.http.zttp_h2_impl import ZttpH2Protocol
from uvicorn.server import ServerState

from ripresa.protocol.errors import StoreError
from ripresa.store.restate.location import Location, bad_key
from ripresa.store.restate.shard.session import BYTES, Session
from ripresa.store.restate.shard.shard import Shard
from ripresa.store.restate.wire import FORMAT, OBJECT_KEYS, SERVICES
from ripresa.util import forks

FORMAT_LABEL = "ripresa.format"
# Release 0.1.0 needs this label to recognise a store, and so to say that it is too new.
_SHARDS_LABEL = "ripresa.shards"
# The store's own service has this label if its address has the same word in it.
MIGRATING = "ripresa.migrating"

_CLOSING_SECONDS = 1.0
# Restate moves a deployment only to a process that declares the same protocol versions. So they are
# fixed here, and do not depend on the version of the SDK.
_PROTOCOLS = {"minProtocolVersion": 5, "maxProtocolVersion": 7}
BINARY: dict[str, Any] = {
    "accept": "*/*",
    "content_type": "application/octet-stream",
    "input_serde": BYTES,
    "output_serde": BYTES,
}


def new_service(name: str) -> restate.VirtualObject:
    return restate.VirtualObject(
        name,
        description="A Ripresa store. Killing one of its sessions can lose committed work.",
        metadata={FORMAT_LABEL: str(FORMAT), _SHARDS_LABEL: str(len(OBJECT_KEYS))},
        # These timeouts add up to how long a paused process can block a shard.
        inactivity_timeout=timedelta(seconds=2),
        abort_timeout=timedelta(seconds=3),
        journal_retention=timedelta(0),
        idempotency_retention=timedelta(0),  # or it keeps every reply for a day
        state_preload=False,
        # A session may hold commits that were acknowledged, so it goes on until a worker is back.
        invocation_retry_policy=restate.InvocationRetryPolicy(
            initial_interval=timedelta(milliseconds=20),
            max_interval=timedelta(milliseconds=500),
            max_attempts=2**31 - 1,
            on_max_attempts="pause",
        ),
        explicit_cancellation=True,  # no handler checks for it, so cancelling does nothing
    )


def shard_services(
    location: Location, shards: Sequence[Shard], receive: Callable[[bytes], Awaitable[bytes]]
) -> list[restate.VirtualObject]:
    def declare(number: int) -> restate.VirtualObject:
        service = new_service(location.service_of(number))
        by_key = {OBJECT_KEYS[shard.number]: shard for shard in shards[number::SERVICES]}
        # The caller repeats its request itself, and first finds out who serves the shard now.
        once = restate.InvocationRetryPolicy(max_attempts=1, on_max_attempts="kill")

        @service.handler(**BINARY)
        async def session(ctx: restate.ObjectContext, _: bytes) -> bytes:
            if ctx.key() not in by_key:
                raise restate.TerminalError("there is no such shard", 400)
            await Session(ctx, by_key[ctx.key()]).run()
            return b""

        @service.handler(
            kind="shared",
            invocation_retry_policy=once,
            inactivity_timeout=timedelta(seconds=30),
            **BINARY,
        )
        async def tunnel(_: restate.ObjectSharedContext, body: bytes) -> bytes:
            try:
                return await receive(body)
            except DecodeError as error:
                raise restate.TerminalError(f"not a request of Ripresa's: {error}", 400) from None
            except StoreError as error:
                raise restate.TerminalError(str(error), 503) from None

        return service

    return list(map(declare, range(SERVICES)))


class Endpoint:
    def __init__(self, server: asyncio.Server, state: ServerState) -> None:
        self._server = server
        self._state = state
        self.address: tuple[str, int] = server.sockets[0].getsockname()[:2]
        # Other workers take this one for dead when its address refuses connections.
        self._descriptors = {each.fileno() for each in server.sockets}
        forks.private_descriptors |= self._descriptors

    @classmethod
    async def bind(cls, location: Location, services: list[restate.VirtualObject]) -> "Endpoint":
        """Takes its address, and refuses connections until `serve`."""
        try:
            app = restate.app(services, "bidi", location.keys)
        except Exception:  # the SDK's class for a bad key is private
            raise bad_key() from None
        await asyncio.to_thread(asyncio.run, _first_request(app))
        config = Config(
            _declaring_one_service(app),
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

    async def close(self) -> None:
        """Stop serving. Restate retries on another process any invocation that is still open."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CLOSING_SECONDS
        forks.private_descriptors -= self._descriptors
        self._descriptors = set()
        self._server.close()
        while self._state.tasks and loop.time() < deadline:
            await asyncio.sleep(0.001)
        for connection in list(self._state.connections):
            connection.transport.close()
        if self._state.tasks:
            _, stuck = await asyncio.wait(self._state.tasks, timeout=_CLOSING_SECONDS)
            for task in stuck:
                task.cancel()


def _cannot_listen(address: tuple[str, int], error: OSError) -> StoreError:
    return StoreError(f"cannot listen for Restate on {address[0]}:{address[1]}: {error}")


def _declaring_one_service(app: Any) -> Any:
    """Each service is a deployment of its own, whose address ends in /SERVICE/ANYTHING."""

    async def serve(scope: dict[str, Any], receive: Any, send: Any) -> None:
        async def amend(event: dict[str, Any]) -> None:
            if event.get("body", b"").startswith(b"{"):  # the manifest, not a refusal
                manifest, path = json.decode(event["body"]), scope["path"].split("/")
                services = [each for each in manifest["services"] if [each["name"]] == path[-3:-2]]
                for each in services if MIGRATING in path[-2] else ():
                    each["metadata"][MIGRATING] = "true"
                event["body"] = json.encode(manifest | _PROTOCOLS | {"services": services})
            await send(event)

        is_discovery = scope["path"].endswith("/discover")
        call = asyncio.create_task(app(scope, receive, amend if is_discovery else send))
        try:
            await asyncio.wait([call])
        finally:
            # The SDK swallows one cancellation, and would then keep a closing loop open for ever.
            while call.cancel():
                await asyncio.wait([call], timeout=0.01)
        call.result()

    return serve


async def _first_request(app: Any) -> None:
    """The SDK hooks SIGTERM at its first request, unless that comes from another thread."""

    async def ignore(_: object) -> None:
        pass

    await app({"type": "http", "path": "/health"}, None, ignore)
