"""A worker: gives an actor to each instance that needs a turn."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ripresa.core.turn import Admission
from ripresa.guests.pool import GuestPool
from ripresa.protocol.errors import Fenced, RipresaError, Unreachable
from ripresa.protocol.instances import key_of, kind_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits
from ripresa.protocol.messages import Reply, StoredMessage
from ripresa.protocol.policy import Policy
from ripresa.store.contract import Store
from ripresa.worker.actor import Actor
from ripresa.worker.artifacts import Artifacts
from ripresa.worker.clients import Clients
from ripresa.worker.commits import GroupCommit
from ripresa.worker.deploys.interfaces import Interfaces
from ripresa.worker.deploys.offers import Offers
from ripresa.worker.effects import Executor
from ripresa.worker.handlers.base import Handler
from ripresa.worker.observer import Observer, Witness
from ripresa.worker.poller import poll
from ripresa.worker.scope import Scope, Scopes
from ripresa.worker.services import WorkerServices

_LINGERING = 128
_LAST_COMMITS_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    offers: Offers = field(default_factory=Offers)
    admissions: Mapping[str, Admission] = field(default_factory=dict)
    policies: tuple[Policy, ...] = ()
    redact: Callable[[str], str] = str
    limits: Limits = DEFAULT_LIMITS
    # Drive every instance in the store, rather than only those that `drive` names.
    serve: bool = True
    max_tasks: int = 10_000
    max_threads: int = 256
    max_instances: int = 10_000
    clock: Callable[[], float] | None = None  # by default the store's
    entropy: Callable[[int], bytes] = os.urandom
    observer: Observer | None = None


class Worker:
    def __init__(self, store: Store, guests: GuestPool, settings: Settings) -> None:
        self.id = settings.entropy(8).hex()
        self.store = store
        self.guests = guests
        self.limits = settings.limits
        self.clock = settings.clock or store.now
        self.entropy = settings.entropy
        self.loop = asyncio.get_running_loop()
        self.commits = GroupCommit(store, lambda: self.working)
        self.clients = Clients(key_of("worker", self.id))
        self.artifacts = Artifacts(store, self.commits, self.limits, self.clock, guests.prewarm)
        self.interfaces = Interfaces(
            store, self.commits, settings.offers, settings.redact, self.clock
        )
        services = WorkerServices(
            self.limits, settings.policies, settings.redact, settings.handlers, store, self.clock
        )
        self.executor = Executor(
            settings.handlers,
            services,
            settings.max_tasks,
            settings.max_threads,
            self._is_shutting_down,
        )
        self.stopping = False
        self.fenced: Fenced | None = None
        self.settings = settings
        self.working = 0  # actors that are taking a turn, or about to
        self.scopes = Scopes()
        self.actors: dict[str, Actor] = {}
        self._lingering: dict[Actor, float] = {}  # until when, soonest first
        self._context = contextvars.Context()
        self._poller: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.store.renew(self.id, self.clock())
        self._poller = self.spawn(poll(self))

    async def stop(self, grace_seconds: float) -> None:
        """Start nothing new, let running effects end or withdraw them, and leave the rest."""
        self.stopping = True
        try:
            self.executor.drain()
            for actor in list(self.actors.values()):
                if actor.held:
                    actor.poke()
            await self._wait_until(self._is_quiet, grace_seconds)
            self.executor.interrupt_all()
            await self._wait_until(self._is_quiet, _LAST_COMMITS_SECONDS)
        finally:
            await self.abort()
        with suppress(Unreachable, Fenced):  # then its lease runs out
            await self.store.leave(self.id)

    async def abort(self) -> None:
        """Stop at once, and commit nothing more."""
        self.stopping = True
        tasks = [actor.task for actor in self.actors.values() if actor.task is not None]
        if self._poller is not None and self._poller is not asyncio.current_task():
            tasks.append(self._poller)
        for actor in list(self.actors.values()):
            actor.retire()
        for task in tasks:
            task.cancel()
        self.clients.fail_all(RipresaError("the runtime was closed; the run is kept in the store"))
        self.executor.threads.close()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.commits.drain()

    @property
    def is_full(self) -> bool:
        return len(self.actors) >= self.settings.max_instances

    def drives(self, key: str) -> bool:
        return self.settings.serve or key in self.scopes.driven.keys

    def drive(self, keys: Iterable[str]) -> None:
        """Drive these instances, and what they turn out to need, even when not serving."""
        if not self.settings.serve:
            self.scopes.driven.add(keys)

    @contextmanager
    def following(self, key: str) -> Iterator[Scope]:
        """Drive an instance, and keep track of what it needs."""
        scope = Scope()
        scope.add([key])
        self.scopes.all.append(scope)
        try:
            self.take_up(key)
            yield scope
        finally:
            self.scopes.all.remove(scope)

    def take_up(self, key: str) -> None:
        """Drive an instance that exists, from now rather than from when polling finds it due."""
        self.drive([key])
        self.mailed(key)

    async def ask(self, key: str, message: StoredMessage, *, new: bool = False) -> Reply:
        """Have the instance take a message, here or in its owner's process, and give its answer."""
        if self.stopping:
            raise self.fenced or RipresaError("the runtime is closed")
        address, answer = self.clients.expect(key)
        try:
            self.actor(key, new).deliver(replace(message, reply_to=address))
            return await answer
        finally:
            self.clients.forget(address)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.loop.create_task(work, context=self._context)

    def mailed(self, key: str) -> None:
        """A commit put a message in this inbox. What is not picked up here, polling finds."""
        if kind_of(key) == "worker" or self.stopping:
            return
        if key in self.actors or not self.is_full:
            self.actor(key).check_inbox()

    def witness(self, key: str, log: Sequence[Entry]) -> Witness | None:
        observer = self.settings.observer
        return None if observer is None else observer.witness(self, key, log)

    def count_active(self) -> int:
        return len(self.actors)

    def is_working_on(self, key: str) -> bool:
        return key in self.actors and self.actors[key].is_working

    def is_stuck(self, key: str, error: Exception) -> None:
        """Tell those who wait for this instance, or for one that needs it."""
        for each in self.scopes.followed_with(key):
            self.clients.lose_sight(each, error)

    def woke(self, actor: Actor) -> None:
        self._lingering.pop(actor, None)

    def lingers(self, actor: Actor, seconds: float) -> None:
        self._lingering[actor] = self.loop.time() + seconds
        if len(self._lingering) > _LINGERING:
            next(iter(self._lingering)).retire()

    def retired(self, actor: Actor) -> None:
        self._lingering.pop(actor, None)
        self.actors.pop(actor.key, None)

    def actor(self, key: str, new: bool = False) -> Actor:
        actor = self.actors.get(key)
        if actor is None:
            actor = self.actors[key] = Actor(self, key, new=new)
        return actor

    def retire_idle(self) -> None:
        now = self.loop.time()
        for actor in [actor for actor, until in self._lingering.items() if until <= now]:
            actor.retire()

    def _is_shutting_down(self) -> bool:
        return self._poller is not None and self._poller.cancelling() > 0

    def _is_quiet(self) -> bool:
        wanted = any(attempt.wanted for attempt in self.executor.executing.values())
        return not wanted and all(actor.is_quiet for actor in self.actors.values())

    async def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = self.loop.time() + seconds
        while not condition() and self.loop.time() < deadline:
            await asyncio.sleep(0.002)
