"""This process's connection to the store. It serves some shards, and reaches all the others."""

import asyncio
import logging
import os
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, TypeVar

import aiohttp
import restate

from ripresa.protocol.errors import StoreError, Unreachable
from ripresa.store.restate import listing, tunnel, wire
from ripresa.store.restate.cluster import Clock, Nodes, Rejected
from ripresa.store.restate.deployment import Deployment
from ripresa.store.restate.endpoint import Endpoint, shard_services
from ripresa.store.restate.location import Location, http_url
from ripresa.store.restate.news import News
from ripresa.store.restate.shard.records import Due
from ripresa.store.restate.shard.shard import Shard
from ripresa.store.restate.wire import OBJECT_KEYS, SERVICES, SHARDS, Operation, Request

T = TypeVar("T")

log = logging.getLogger("ripresa")

PATIENCE_SECONDS = 20.0
# A request that has no answer after this long makes its process and its node suspects.
_STUCK_SECONDS = 2.0
_RETRY_SECONDS = 0.05
_UPKEEP_SECONDS = 1.0


class Link:
    endpoint: Endpoint
    deployment: Deployment
    # Called with the loader's name when a request finds a shard closed for a load.
    on_loading: Callable[[str], Awaitable[None]]

    def __init__(self, location: Location) -> None:
        self.location = location
        self.client = os.urandom(8).hex()
        self.clock = Clock()
        self.now = self.clock.now
        self.news = News(self.client)
        self.wrote = self.news.wrote
        self.troubled_at = -inf  # when a request last failed or stalled
        self.wants_share = False  # only workers take shards from a process that is alive
        self._loop = asyncio.get_running_loop()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.admin = Nodes(self._http, location.admins, self.clock)
        self.ingress = Nodes(self._http, location.ingresses, self.clock)
        self._shards = [Shard(number, self) for number in SHARDS]
        self._tasks: set[asyncio.Task[Any]] = set()
        self._number = 0
        self._unanswered: dict[int, None] = {}  # the numbers of the changes under way, in order
        self._is_closed = False

    async def bind(self, own_service: restate.VirtualObject) -> None:
        location, receive = self.location, tunnel.Exit(self._answer).receive
        try:
            services = [own_service, *shard_services(location, self._shards, receive)]
            self.endpoint = await Endpoint.bind(location, services)
        except BaseException:
            await self._http.close()
            raise
        url = location.advertise or http_url(location.listen[0], self.endpoint.address[1])
        self.deployment = Deployment(location, self.admin, url, self._moved, self._tell_former)

    async def check_ingress(self) -> None:
        try:
            await self.ingress.call("GET", "/restate/health", 3.0)
        except Rejected as error:
            if error.status < 500:
                nodes = ", ".join(self.location.ingresses)
                raise StoreError(f"{nodes} is not the ingress of Restate") from None

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS * random.uniform(0.75, 1.25))
            with suppress(StoreError):
                await self.deployment.repair(wants_share=self.wants_share)

    async def close(self) -> None:
        self._is_closed = True
        self.news.close()
        for shard in self._shards:
            shard.close()
        for task in self._tasks:
            task.cancel()
        await self.endpoint.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._http.close()

    async def ask(self, shard: int, operation: Operation, shape: type[T]) -> T:
        return (await self.ask_each({shard: operation}, shape))[shard]

    async def ask_each(self, operations: Mapping[int, Operation], shape: type[T]) -> dict[int, T]:
        """Send each shard its operation, and repeat it until there is an answer."""
        self._number += 1
        number, began, now = self._number, self._loop.time(), self.now()
        if any(isinstance(each, wire.Change) for each in operations.values()):
            self._unanswered[number] = None
        oldest = next(iter(self._unanswered), number)
        todo = [Request(n, it, self.client, number, oldest, now) for n, it in operations.items()]
        answers: dict[int, Any] = {}
        try:
            is_lone_commit = len(todo) == 1 and type(todo[0].operation) is wire.Apply
            if is_lone_commit and (applied := await self._commit_here(todo[0])) is not None:
                return {todo[0].shard: applied}
            while True:
                answers |= await self._attempt(todo, shape, began + PATIENCE_SECONDS)
                if not (todo := [it for it in todo if isinstance(answers[it.shard], StoreError)]):
                    return answers
                await self._recover(todo[0].shard, answers[todo[0].shard], began)
        finally:
            self._unanswered.pop(number, None)

    async def tell_once(self, shard: int, change: Operation) -> None:
        """Send one change through the ingress, on a link that is never bound and has no other use.

        If the shard's process is stuck, this waits until some worker takes the shard from it.
        """
        async with self._http:
            request = Request(shard, change, self.client, 1, 1, self.now())
            (answer,) = await self._send([request], type(None))
        if isinstance(answer, StoreError):
            raise answer

    async def watch(self, shard: int, seen: int) -> int:
        """Wait for news from the process that serves the shard, and return its count of news."""
        request = Request(shard, wire.Watch(seen), self.client, 0, 0, 0.0)
        (answer,) = await self._send([request], int)
        return seen if isinstance(answer, StoreError) else int(answer)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the link. Its error is for whoever still cares to look."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        if self._is_closed:
            task.cancel()
        return task

    def keys_of(self, shard: int) -> AsyncIterator[tuple[str, Due | None]]:
        return listing.keys_of(self.admin, self.location, shard)

    async def start_session(self, shard: int, again: bool) -> None:
        if again:
            await self.deployment.repair()
        if not self._serves(shard):
            raise Unreachable("a shard has moved")
        path = f"{self._path(shard)}/session/send"
        await self.ingress.call("POST", path, _STUCK_SECONDS, data=b"open")  # it must have a body

    async def _commit_here(self, request: Request) -> Any:
        """A short cut for a lone run, which waits for each commit. None if it did not work."""
        if not self._serves(request.shard):
            return None
        answer = self._shards[request.shard].take(request)
        timer = self._loop.call_later(_STUCK_SECONDS, _give_up, answer)
        try:
            return None if isinstance(applied := await answer, StoreError) else applied
        finally:
            timer.cancel()

    async def _attempt(
        self, requests: list[Request], shape: Any, deadline: float
    ) -> dict[int, Any]:
        if self._is_closed:
            raise StoreError(f"{self.location} is closed")
        by_server, servers = defaultdict(list), self.deployment.servers
        for request in requests:
            by_server[servers[request.shard % SERVICES]].append(request)
        here = by_server.pop(self.deployment.own_url, [])
        futures = [self._shards[request.shard].take(request) for request in here]
        calls = {url: self.spawn(self._send(some, shape)) for url, some in by_server.items()}
        waiting = [each for each in (*futures, *calls.values()) if not each.done()]
        try:
            while waiting and self._loop.time() < deadline and not self._is_closed:
                if not (waiting := list((await asyncio.wait(waiting, timeout=_STUCK_SECONDS))[1])):
                    break
                self.troubled_at = self._loop.time()
                for request, future in zip(here, futures, strict=True):
                    if not self._serves(request.shard):
                        future.cancel()
                for url, call in calls.items():
                    if not call.done():
                        with suppress(StoreError):
                            await self.deployment.repair(suspect=url)
                        if any(servers[it.shard % SERVICES] != url for it in by_server[url]):
                            call.cancel()
        finally:
            for each in waiting:
                each.cancel()
        silence = Unreachable("it does not answer")
        answers = {it.shard: _result(f, silence) for it, f in zip(here, futures, strict=True)}
        for url, some in by_server.items():
            results = _result(calls[url], [silence] * len(some))
            answers.update((it.shard, result) for it, result in zip(some, results, strict=True))
        return answers

    async def _recover(self, shard: int, error: StoreError, began: float) -> None:
        """Prepare to try again, or raise if that is of no use."""
        if not isinstance(error, Unreachable):
            raise StoreError(f"cannot use {self.location}: {error}")
        waited = self._loop.time() - began
        if waited > _STUCK_SECONDS:
            self.troubled_at = self._loop.time()
        if waited > PATIENCE_SECONDS - _STUCK_SECONDS:  # too little is left for another attempt
            raise Unreachable(f"cannot use {self.location} for now: {error}")
        await asyncio.sleep(min(waited, _RETRY_SECONDS))
        if self._is_closed:
            return
        with suppress(Unreachable):
            if isinstance(error, wire.Loading):
                await self.on_loading(error.loader)
            else:
                is_stuck = waited > _STUCK_SECONDS
                await self.deployment.repair(self.deployment.servers[shard % SERVICES] * is_stuck)

    async def _send(self, requests: list[Request], shape: Any) -> list[Any]:
        # Any of the shards leads to their process, and choosing at random spreads the traffic.
        path = f"{self._path(random.choice(requests).shard)}/tunnel"
        call = partial(self.ingress.call, "POST", path, PATIENCE_SECONDS)
        try:
            return await tunnel.send(lambda body: call(data=body), requests, shape)
        except Unreachable as error:
            return [error] * len(requests)

    async def _answer(self, requests: list[Request]) -> list[Any]:
        """Answer the requests that another process has sent."""
        if isinstance(watch := requests[0].operation, wire.Watch):
            return [await self.news.wait_for_others(requests[0].client, watch.seen)]
        if isinstance(taken := requests[0].operation, wire.Taken):
            self.deployment.note(taken.service, taken.by)
            return [None]
        # A process that is closing must not repair, which could take more services.
        if not self._is_closed and not all(self._serves(it.shard) for it in requests):
            await self.deployment.repair()
        futures = {
            r.shard: self._shards[r.shard].take(r) for r in requests if self._serves(r.shard)
        }
        if futures:
            await asyncio.wait(futures.values(), timeout=PATIENCE_SECONDS)
        for future in futures.values():
            future.cancel()
        moved = Unreachable("a shard has moved")
        return [_result(futures[r.shard], moved) if r.shard in futures else moved for r in requests]

    async def _tell_former(self, service: int) -> None:
        """Tell a live process that this one is taking its service, before anything is written.

        Until it knows, its claims miss what is new in those shards, and its requests for them wait
        for a session that never comes. If this fails, its next repair tells it.
        """
        servers, taken = self.deployment.servers, wire.Taken(service, self.deployment.own_url)
        # Each service has the shard of its own number, which leads to its process.
        kept = [n for n, url in enumerate(servers) if url == servers[service] and n != service]
        if kept:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STUCK_SECONDS):
                    await self._send([Request(kept[0], taken, self.client, 0, 0, 0.0)], type(None))

    def _serves(self, shard: int) -> bool:
        servers, own_url = self.deployment.servers, self.deployment.own_url
        return servers[shard % SERVICES] == own_url and not self._is_closed

    def _path(self, shard: int) -> str:
        return f"/{self.location.service_of(shard)}/{OBJECT_KEYS[shard]}"

    def _moved(self, service: int) -> None:
        for shard in self._shards[service::SERVICES]:
            shard.moved()
        self.news.wrote("")

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and not isinstance(error := task.exception(), StoreError | None):
            log.error("a task of %s failed", self.location, exc_info=error)


def _give_up(answer: asyncio.Future[Any]) -> None:
    if not answer.done():
        answer.set_result(None)


def _result(future: asyncio.Future[Any], otherwise: Any) -> Any:
    return future.result() if future.done() and not future.cancelled() else otherwise
