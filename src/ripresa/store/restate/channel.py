"""Sends this process's requests to one shard, one batch at a time.

If this process is serving an invocation of that shard, the batch is handed straight to it.
Otherwise it goes through Restate's ingress, which starts a new invocation.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, TypeAlias

from ripresa.protocol.errors import StoreError
from ripresa.store.restate.wire import NOBODY, Change, Question, Reply, Request

# Sends a request through Restate's ingress until the future has a reply, which may come from
# the ingress or from an invocation in this process.
Send: TypeAlias = Callable[[int, Request, asyncio.Future[Reply]], Awaitable[None]]
Answer: TypeAlias = asyncio.Future[tuple[Any, Reply]]

_REQUEST_BYTES = 4 << 20
_REQUEST_ITEMS = 256
# How long an invocation stays open for more requests. Other processes must wait for it to end, so
# the time is shorter while they are using the shard too.
_INVOCATION_SECONDS = 0.1
_SHARED_INVOCATION_SECONDS = 0.01
_SHARED_FOR_SECONDS = 2.0
_HURRY_SECONDS = 0.005
_SEND_SECONDS = 0.02
_INVOCATION_PATIENCE_SECONDS = 1.0


class Channel:
    def __init__(self, shard: int, client: str, send: Send, now: Callable[[], float]) -> None:
        self.shard = shard
        self.latest: Reply | None = None
        self.replied_at = -inf
        self.news_at = -inf  # when a reply last told of a change by someone else
        self._client = client
        self._send = send
        self._now = now
        self._loop = asyncio.get_running_loop()
        self._changes: deque[tuple[Change, int, Answer]] = deque()
        self._questions: deque[tuple[Question, Answer]] = deque()
        self._number = 0
        self._driver: asyncio.Task[None] | None = None
        self._pending: tuple[Request, asyncio.Future[Reply]] | None = None
        self._invocations = 0
        self._for_invocation = asyncio.Event()
        self._for_driver = asyncio.Event()
        self._shared_until = self._hurried_until = self._sends_due_by = -inf
        self._sends_due = 0
        self._closed: StoreError | None = None

    def change(self, change: Change, size: int = 0) -> Answer:
        answer = self._start()
        self._changes.append((change, size, answer))
        return answer

    def ask(self, question: Question) -> Answer:
        answer = self._start()
        self._questions.append((question, answer))
        return answer

    def hurry(self) -> None:
        """End the open invocation, because a caller needs a request that is queued behind it."""
        self._hurried_until = self._loop.time() + _HURRY_SECONDS
        self._for_invocation.set()

    def close(self, error: StoreError) -> None:
        self._closed, self._hurried_until = error, inf
        self._for_invocation.set()
        if self._driver is not None:
            self._driver.cancel()
        self._fail(error)

    # The methods below are called by the invocations that this process serves.

    def expect_send(self) -> None:
        """Restate is about to start an invocation here: make room for it, and start no other."""
        now = self._loop.time()
        self._sends_due = self._sends_due + 1 if now < self._sends_due_by else 1
        self._sends_due_by = now + _SEND_SECONDS
        self._for_invocation.set()

    @contextmanager
    def attended(self, invoked_by: str) -> Iterator[None]:
        if invoked_by == NOBODY:
            self._sends_due -= 1
            self._sends_due_by = self._sends_due_by if self._sends_due > 0 else -inf
        elif invoked_by != self._client:
            self._shared_until = self._loop.time() + _SHARED_FOR_SECONDS
        self._invocations += 1
        try:
            yield
        finally:
            self._invocations -= 1
            self._for_driver.set()

    def expects_more(self, request: Request, began: float) -> bool:
        """Whether an invocation should stay open after this request."""
        if request.client not in (self._client, NOBODY):
            return False  # that process has its reply only when the invocation ends
        if not self._awaits(request):
            return self._pending is not None
        now = self._loop.time()
        is_welcome = bool(request.changes) or now > self._shared_until
        return is_welcome and now < self._end_of_invocation(began)

    async def next_request(self, began: float) -> Request | None:
        while self._pending is None and self._loop.time() < (end := self._end_of_invocation(began)):
            await self._wait(self._for_invocation, end)
        return self._pending[0] if self._pending else None

    def answer(self, request: Request, reply: Reply) -> None:
        if self._pending and self._awaits(request):
            (_, replied), self._pending = self._pending, None
            if not replied.done():
                replied.set_result(reply)
            self._for_driver.set()

    def _awaits(self, request: Request) -> bool:
        is_latest = (request.client, request.number) == (self._client, self._number)
        return is_latest and self._pending is not None

    def _end_of_invocation(self, began: float) -> float:
        now = self._loop.time()
        if now < max(self._hurried_until, self._sends_due_by):
            return began
        return began + (
            _SHARED_INVOCATION_SECONDS if now < self._shared_until else _INVOCATION_SECONDS
        )

    def _start(self) -> Answer:
        if self._closed is not None:
            raise self._closed
        if self._driver is None:
            self._driver = self._loop.create_task(self._drive())
        return self._loop.create_future()

    async def _drive(self) -> None:
        try:
            while self._changes or self._questions:
                self._hand_out(await self._exchange(self._next_batch()))
        except Exception as error:
            self._fail(error)
        finally:
            self._driver = self._pending = None

    def _next_batch(self) -> Request:
        self._number += 1
        request, room = Request([], [], self._client, self._number, self._now()), _REQUEST_BYTES
        for change, size, _ in self._changes:
            if room <= 0 or len(request.changes) == _REQUEST_ITEMS:
                break
            request.changes.append(change)
            room -= size
        for question, _ in self._questions:
            if len(request.questions) == _REQUEST_ITEMS:
                break
            request.questions.append(question)
        return request

    async def _exchange(self, request: Request) -> Reply:
        replied: asyncio.Future[Reply] = self._loop.create_future()
        self._pending = request, replied
        self._for_invocation.set()
        deadline = self._loop.time() + _INVOCATION_PATIENCE_SECONDS
        while not replied.done():
            until = deadline if self._invocations else min(deadline, self._sends_due_by)
            if self._loop.time() >= until:
                break
            await self._wait(self._for_driver, until)
        if not replied.done():
            await self._send(self.shard, request, replied)
        self._pending = None
        return replied.result()

    def _hand_out(self, reply: Reply) -> None:
        if reply.error:
            raise StoreError(f"shard {self.shard} of the store refused a request: {reply.error}")
        if self.latest is not None and reply.news != self.latest.news:
            self.news_at = self._loop.time()
        self.latest, self.replied_at = reply, self._loop.time()
        for applied in reply.applied:
            if not (answer := self._changes.popleft()[2]).done():
                answer.set_result((applied, reply))
        for data in reply.answers:
            if not (answer := self._questions.popleft()[1]).done():
                answer.set_result((data, reply))

    def _fail(self, error: Exception) -> None:
        self.latest = None
        for waiting in (self._changes, self._questions):
            while waiting:
                if not (answer := waiting.popleft()[-1]).done():
                    answer.set_exception(error)
                    answer.exception()  # a caller with several reads only the first

    async def _wait(self, event: asyncio.Event, until: float) -> None:
        event.clear()
        timer = self._loop.call_at(until, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
