"""One shard, in the process that serves it. Requests wait here for a session to take them.

Messages for other shards are committed to an outbox, and delivered from there. Until they have
arrived the shard holds its answers back, so whoever sees a commit finds its messages too.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import suppress
from math import inf
from typing import Any, Protocol, TypeAlias, TypeVar

from ripresa.protocol.errors import StoreError, Unreachable
from ripresa.store.restate import wire
from ripresa.store.restate.shard.records import Due
from ripresa.store.restate.shard.turn import Outcome
from ripresa.store.restate.shard.view import Changes, View
from ripresa.store.restate.wire import Request

T = TypeVar("T")
# A request and its answer. An error is given as the result, because a caller may have left.
Waiting: TypeAlias = tuple[Request, asyncio.Future[Any]]

_BATCH_REQUESTS = 256
# How long a peek trusts a view without asking Restate. It goes stale only if the shard moves.
_TRUSTED_SECONDS = 5.0
_START_SECONDS = 0.5
_PAUSE_SECONDS = 1.0
_ABANDONED_DUMP_SECONDS = 3600.0
# These must not wait for the outbox, which may itself be waiting for them.
_ANSWERED_AT_ONCE = (wire.Deliver, wire.Values, wire.SetLease, wire.Roster)


class Surroundings(Protocol):
    """What a shard needs of its process."""

    def now(self) -> float: ...
    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]: ...
    def wrote(self, client: str) -> None: ...
    def keys_of(self, shard: int) -> AsyncIterator[tuple[str, Due | None]]: ...
    async def start_session(self, shard: int, again: bool) -> None: ...
    async def ask_each(
        self, operations: Mapping[int, wire.Operation], shape: type[T]
    ) -> dict[int, T]: ...


class Shard:
    def __init__(self, number: int, surroundings: Surroundings) -> None:
        self.number = number
        self.now = surroundings.now
        self.delivered = 0  # the number of the last parcel that is known to have arrived
        self._surroundings = surroundings
        self._loop = asyncio.get_running_loop()
        self._view: View | None = None
        self._queue: list[Waiting] = []
        self._arrival = asyncio.Event()
        self._attached = asyncio.Event()
        self._starter: asyncio.Task[None] | None = None
        self._outbox: list[wire.Parcel] = []
        self._held_back = deque[tuple[int, Waiting, object]]()  # each after a parcel's number
        self._courier: asyncio.Task[None] | None = None
        self._paused_until = -inf
        self._is_closed = False

    @property
    def is_wanted(self) -> bool:
        return bool(self._queue)

    @property
    def _has_session(self) -> bool:
        return self._view is not None and self._view.is_in_use

    def take(self, request: Request) -> asyncio.Future[Any]:
        """A future of the answer, which may be a `StoreError`."""
        operation, view, answer = request.operation, self._view, self._loop.create_future()
        # The shard may have moved without this process knowing, and only a session can tell. A peek
        # goes without one, because `Hold` checks what it finds and the next claim what it misses.
        if isinstance(operation, wire.Peek) and view and view.agenda and view.scan is None:
            is_trusted = self._loop.time() < view.confirmed_at + _TRUSTED_SECONDS
            if is_trusted:
                answer.set_result(view.agenda.peek(operation))
                return answer
        if isinstance(operation, wire.Peek | wire.Changed):
            return self._surroundings.spawn(self._from_view(request))
        self._queue.append((request, answer))
        self._arrival.set()
        self._want_session()
        return answer

    def moved(self) -> None:
        """The shard has another server now, so end the session and forget what it knew."""
        self._view = None
        self._arrival.set()
        self._want_session()

    def close(self) -> None:
        self._is_closed = True
        self.fail(self._queue, Unreachable("its process is closing"))  # so callers go elsewhere
        self._arrival.set()

    # A session calls the next six methods.

    def wake_session(self) -> None:
        self._arrival.set()

    def attach(self, stamp: str) -> View:
        view = self._view
        if view is None or view.is_in_use or view.stamp != stamp:
            view = self._view = View(stamp)
        view.is_in_use, view.unflushed = True, {}
        if not stamp and view.agenda is None:  # nothing was ever written, so it needs no scan
            view.start_agenda().end_scan()
        self._attached.set()
        return view

    def detach(self, view: View, is_whole: bool) -> None:
        view.is_in_use = False
        view.trim()
        if view is self._view and not is_whole:
            self._view = None
        self._want_session()

    async def next_batch(self, view: View, until: float) -> list[Waiting]:
        """The next requests, or none if the session should end."""
        while (now := self._loop.time()) < until and view is self._view and not self._is_closed:
            if view.unflushed and any(type(r.operation) is wire.Flush for r, _ in self._queue):
                break
            batch, rest, is_paused = list[Waiting](), list[Waiting](), now < self._paused_until
            for each in self._queue:
                is_put_off = is_paused and isinstance(each[0].operation, wire.Change)
                if not each[1].done():
                    (rest if is_put_off or len(batch) == _BATCH_REQUESTS else batch).append(each)
            self._queue = rest
            if batch:
                return batch
            self._arrival.clear()
            await self._arrival.wait()
        return []

    def answer(self, batch: list[Waiting], outcome: Outcome) -> None:
        self._outbox = outcome.outbox
        last = self._outbox[-1].number if self._outbox else 0
        if last > self.delivered and self._courier is None:
            self._courier = self._surroundings.spawn(self._deliver())
        for waiting, answer in zip(batch, outcome.answers, strict=True):
            request, future = waiting
            operation = request.operation
            if isinstance(operation, wire.Ping | wire.Flush) and answer is None and self._view:
                self._view.confirmed_at = self._loop.time()
            elif isinstance(operation, wire.BeginLoad | wire.Fill | wire.EndLoad):
                self._distrust()
            if isinstance(operation, wire.Apply | wire.Post | wire.Deliver):
                self._surroundings.wrote(request.client)
            if last > self.delivered and not isinstance(operation, _ANSWERED_AT_ONCE):
                self._held_back.append((last, waiting, answer))
            elif not future.done():
                future.set_result(answer)

    def fail(self, batch: Iterable[Waiting], error: StoreError) -> None:
        for _, future in batch:
            if not future.done():
                future.set_result(error)

    def _distrust(self) -> None:
        if self._view is not None:
            self._view.confirmed_at = -inf

    def _want_session(self) -> None:
        if self._queue and not self._has_session and self._starter is None:
            self._starter = self._surroundings.spawn(self._start_session())

    async def _start_session(self) -> None:
        try:
            again = False
            while not self._has_session and not all(future.done() for _, future in self._queue):
                self._attached.clear()
                await self._surroundings.start_session(self.number, again)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_START_SECONDS):
                        await self._attached.wait()
                again = not self._attached.is_set()
        except StoreError as error:
            self.fail(self._queue, error)
            self._queue = []
        finally:
            self._starter = None

    async def _deliver(self) -> None:
        try:
            while parcels := [each for each in self._outbox if each.number > self.delivered]:
                by_shard = defaultdict(list)
                for parcel in parcels:
                    by_shard[parcel.to].append(parcel)
                deliveries = {to: wire.Deliver(self.number, it) for to, it in by_shard.items()}
                await self._surroundings.ask_each(deliveries, type(None))
                self.delivered = parcels[-1].number
                while self._held_back and self._held_back[0][0] <= self.delivered:
                    _, (_, future), answer = self._held_back.popleft()
                    if not future.done():
                        future.set_result(answer)
        except StoreError:
            self._distrust()  # so the next claim asks for a session, which tries again
        finally:
            error = Unreachable("messages between its shards are held up")
            self.fail((waiting for _, waiting, _ in self._held_back), error)
            self._held_back.clear()
            self._courier = None

    async def _from_view(self, request: Request) -> object:
        """Have a session confirm the view, and then answer from it."""
        operation = request.operation
        check = wire.Ping() if isinstance(operation, wire.Peek) else wire.Values([])
        error = await self.take(Request(self.number, check, request.client, 0, 0, 0.0))
        if isinstance(error, StoreError):
            return error
        if (view := self._view) is None:
            return Unreachable("Restate interrupted an invocation")
        if isinstance(operation, wire.Changed):
            return self._changed(view, operation)
        assert isinstance(operation, wire.Peek)
        if view.agenda is None and view.scan is None:
            view.scan = self._surroundings.spawn(self._scan(view))
        if view.scan is not None:
            await asyncio.wait([view.scan])
        return (
            view.agenda.peek(operation) if view.agenda else Unreachable("its SQL does not answer")
        )

    async def _scan(self, view: View) -> None:
        agenda = view.start_agenda()
        try:
            async for key, due in self._surroundings.keys_of(self.number):
                agenda.scanned(key, due)
            agenda.end_scan()
        except BaseException:
            view.agenda = None
            raise
        finally:
            view.scan = None

    def _changed(self, view: View, asked: wire.Changed) -> list[str] | None:
        """None if the record has a gap, so that the dump must read the shard again."""
        now = self._loop.time()
        self._paused_until = now + _PAUSE_SECONDS * asked.pause
        self._arrival.set()
        since = now - _ABANDONED_DUMP_SECONDS
        view.dumps = {dump: it for dump, it in view.dumps.items() if it.asked_at > since}
        changes = view.dumps.pop(asked.dump, None)
        if asked.round == 0:
            changes = Changes(set(view.unflushed), 0, now)
        if changes is None or changes.round != asked.round or asked.is_last:
            return None
        view.dumps[asked.dump] = Changes(set(), asked.round + 1, now)
        return list(changes.names)
