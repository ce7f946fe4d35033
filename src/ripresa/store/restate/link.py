"""This process's connection to the shards. It makes them look like one store.

Messages from one shard to another take a moment to arrive. So each reply says how many parcels of
messages its shard knows to have been sent, and a caller gets its answer only after all of those
have arrived. That way, whoever sees one part of a commit finds the rest too.
"""

import asyncio
import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from math import inf
from typing import Any, TypeVar

import aiohttp
from msgspec import msgpack

from ripresa.protocol.errors import StoreError, Unreachable
from ripresa.store.restate import wire
from ripresa.store.restate.channel import Answer, Channel
from ripresa.store.restate.cluster import Clock, Nodes, Rejected
from ripresa.store.restate.deployment import Deployment
from ripresa.store.restate.endpoint import LISTEN_HANDLER, Endpoint
from ripresa.store.restate.invocation import HANDLER
from ripresa.store.restate.location import Location, http_url
from ripresa.store.restate.wire import SHARDS, Reply, Request

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
# While a request has no answer, look this often whether the registered process has died.
_LOOK_SECONDS = 0.25
# After this long, suspect that process and the node, though neither refuses connections.
_STUCK_SECONDS = 3.0
_LISTEN_SECONDS = 60.0


class Link:
    endpoint: Endpoint
    _deployment: Deployment

    def __init__(self, location: Location) -> None:
        self.client = os.urandom(8).hex()
        self.clock = Clock()
        self.channels = [Channel(n, self.client, self._send, self.clock.now) for n in range(SHARDS)]
        self.troubled_at = -inf  # when a request last failed or stalled
        self._location = location
        self._loop = asyncio.get_running_loop()
        self._http = aiohttp.ClientSession()
        self._ingress = Nodes(self._http, location.ingresses, self.clock)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._calls: set[asyncio.Task[bytes]] = set()
        self._repair: asyncio.Task[None] | None = None
        self._arrived: wire.Tally = []

    @classmethod
    async def open(cls, location: Location) -> "Link":
        link = cls(location)
        try:
            link.endpoint = await Endpoint.bind(location, link.channels, link.clock)
        except BaseException:
            await link._http.close()
            raise
        try:
            url = location.advertise or http_url(location.listen[0], link.endpoint.address[1])
            admin = Nodes(link._http, location.admins, link.clock)
            link._deployment = Deployment(location, admin, url)
            await link._check_ingress()
            await link._deployment.check_format()
            # Serve only now: Restate may be retrying invocations of another format at this address.
            await link.endpoint.serve()
            await link._find_endpoint()
        except BaseException:
            await link.close()
            raise
        return link

    async def close(self) -> None:
        for channel in self.channels:
            channel.close(StoreError(f"{self._location} is closed"))
        await self.endpoint.close(lambda: bool(self._calls))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._http.close()

    async def ask(self, shard: int, question: wire.Question, shape: type[T]) -> T:
        (data,) = await self.results([self.channels[shard].ask(question)])
        return msgpack.decode(data, type=shape)

    async def results(self, answers: Sequence[Answer]) -> list[Any]:
        results = []
        for answer in answers:
            result, reply = await answer
            if reply.sent != self._arrived:
                await self._until_arrived(reply.sent)
            results.append(result)
        return results

    async def listen(self, shard: int, seen: int) -> None:
        """Return when the shard has news past `seen`, or may have."""
        body = wire.encode(wire.Listen(self.client, seen))
        with suppress(StoreError):
            await self._invoke(shard, LISTEN_HANDLER, body, _LISTEN_SECONDS)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the link. Its error is for whoever still cares to look."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()

    async def _check_ingress(self) -> None:
        try:
            await self._ingress.call("GET", "/restate/health", _STUCK_SECONDS)
        except Rejected as error:
            if error.status < 500:
                nodes = ", ".join(self._location.ingresses)
                raise StoreError(f"{nodes} is not the ingress of Restate") from None

    async def _find_endpoint(self) -> None:
        try:
            await self._deployment.repair()
        except Unreachable:
            raise
        except StoreError:
            # The registered process may be alive after all, on Restate's own computer.
            with suppress(TimeoutError, StoreError):
                async with asyncio.timeout(1):
                    return await self.ask(0, wire.Ping(), type(None))
            raise

    async def _until_arrived(self, sent: wire.Tally) -> None:
        began, channels, nudged = self._loop.time(), self.channels, False
        while late := [
            (channel, s) for channel in channels for s in _late(channel.latest, sent[channel.shard])
        ]:
            waited = self._loop.time() - began
            if waited > PATIENCE_SECONDS:
                raise Unreachable(f"{self._location} does not deliver its messages for now")
            if waited > _STUCK_SECONDS and not nudged:
                nudged = True
                for channel, source in late:
                    await channels[source].change(
                        wire.Nudge(channel.shard, sent[channel.shard][source])
                    )
            for answer in [channel.ask(wire.Ping()) for channel, _ in late]:
                await answer
            for channel in channels:
                if _late(channel.latest, sent[channel.shard]):
                    channel.hurry()
        self._arrived = sent

    async def _send(self, shard: int, request: Request, replied: asyncio.Future[Reply]) -> None:
        began = self._loop.time()
        try:
            await self._send_until(replied, shard, wire.encode(request), began + PATIENCE_SECONDS)
        finally:
            if not replied.done() or self._loop.time() > began + _STUCK_SECONDS:
                self.troubled_at = self._loop.time()

    async def _send_until(
        self, replied: asyncio.Future[Reply], shard: int, body: bytes, deadline: float
    ) -> None:
        """Repeat the request until it has a reply. The shard's receipt makes it apply once."""
        calls: set[asyncio.Future[Any]] = set()
        stuck_at, trouble = self._loop.time() + _STUCK_SECONDS, "it does not answer"
        while (now := self._loop.time()) < deadline:
            if stuck := now > stuck_at:
                stuck_at = now + _STUCK_SECONDS
                self._ingress.move_on()
            if stuck or not calls:
                call = self.spawn(self._invoke(shard, HANDLER, body, PATIENCE_SECONDS))
                self._calls.add(call)
                calls.add(call)
            done, _ = await asyncio.wait(
                [replied, *calls], timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if replied.done():
                return None
            calls -= done
            for ended in done:
                try:
                    return replied.set_result(wire.decode_reply(ended.result()))
                except Rejected as error:
                    if error.status < 500 and error.status not in (404, 408, 409, 429):
                        raise StoreError(f"cannot use {self._location}: {error}") from None
                    trouble = str(error)  # a 404 ends once this node learns of the service
                    self._ingress.move_on()
            if done:
                await asyncio.sleep(0.05)
            trouble = self._look_after_deployment(stuck) or trouble
        raise Unreachable(f"cannot use {self._location} for now: {trouble}")

    def _look_after_deployment(self, stuck: bool) -> str | None:
        """Start a repair of the deployment if one is due. Return why the last one failed."""
        last = self._repair
        if last is None or last.done() or stuck:
            self._repair = self.spawn(self._deployment.repair(stuck=stuck))
        if last is not None and last.done() and not last.cancelled() and last.exception():
            return str(last.exception())
        return None

    async def _invoke(self, shard: int, handler: str, body: bytes, seconds: float) -> bytes:
        path = f"/{self._location.service}/{shard}/{handler}"
        return await self._ingress.call("POST", path, seconds, data=body)


def _late(latest: Reply | None, sent: list[int]) -> list[int]:
    """The shards whose parcels are not known to have arrived."""
    received = latest.received if latest else [0] * SHARDS
    return [source for source in range(SHARDS) if received[source] < sent[source]]
