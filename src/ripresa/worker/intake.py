"""What a serving worker takes from the store, and what it gives back for lack of room.

The store is the queue that all workers share, so a worker keeps only a short reserve of runs whose
steps wait for a slot. It hands the others back, with the name of that pool of slots as their
`Head.needs`. A run that has yet to start needs `START`. So a claim's offers choose among three
kinds of instance, and work under way, which needs nothing, never waits behind the other two.

Only running a program tells which pool it needs. A worker with a full pool therefore goes on trying
a few new runs at a time, and tries more for as long as they turn out not to wait.
"""

import asyncio
from collections.abc import Collection
from math import inf

from ripresa.protocol.instances import START, TASK, THREAD, key_of
from ripresa.store.contract import Store
from ripresa.worker.actor import Actor
from ripresa.worker.capacity import Slots
from ripresa.worker.clients import Clients
from ripresa.worker.executor import Executor
from ripresa.worker.registry import Registry
from ripresa.worker.reserve import Reserve
from ripresa.worker.scope import Scope
from ripresa.worker.state import WorkerState

# The worker claims up to this many turns ahead. An urgent run has to wait for those to be taken.
_MOST_TURNS = 128
# A worker that is short of room looks this often for work that must not wait for room.
_LOOK_SECONDS = 0.025
_LEAST_UNDER_WAY = 32
_LEAST_TRIED = 4
# The pause before the next claim, while the store has more work that there is room for.
_AGAIN_SECONDS = 0.001
# A run with a timer that is due this soon is not worth handing back.
_TIMER_SECONDS = 1.0
_ASKED_SECONDS = 1.0


class Intake:
    def __init__(
        self,
        state: WorkerState,
        store: Store,
        registry: Registry,
        executor: Executor,
        offers: list[str],
    ) -> None:
        self._state = state
        self._store = store
        self._registry = registry
        self._executor = executor
        self._always_offered = [key_of("worker", state.id), *offers]
        self._reserves = [Reserve(slots) for slots in executor.step_slots]
        self._look_at = -inf
        self._tried: list[Actor] = []
        # The store knows a run that was handed back only as due, so its timer is kept here.
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def claim(self) -> float | None:
        """Take what there is room for. Return the pause until the next call.

        None means that the store has no more work, so the next call can wait for news.
        """
        state, now = self._state, self._state.loop.time()
        is_time_to_look = now >= self._look_at
        if is_time_to_look:
            self._look_at = now + _LOOK_SECONDS
            more_to_try = 2 * sum(map(self._got_going, self._tried))
            self._tried = []
            self._hand_back(now)

        tight = [each for each in self._reserves if each.is_tight(now)]
        room = min([_MOST_TURNS, *(each.room for each in tight)]) - state.working
        if room > 0 and len(await self._take(room, [START, *self._offers(self._reserves)])) < room:
            return _LOOK_SECONDS if any(each.slots.waiting for each in tight) else None

        if is_time_to_look:
            await self._take(max(_MOST_TURNS - state.working, _LEAST_UNDER_WAY), self._offers([]))
            roomy = [each for each in self._reserves if each.room > 0]
            count = _LEAST_TRIED + max(min(more_to_try, _MOST_TURNS - state.working), 0)
            self._tried = await self._take(count, [START, *self._offers(roomy)])
            # Runs of many steps can keep a reserve full for ever. The store's best must still
            # get their turns, so some are fetched whenever slots have changed hands.
            if moving := [each for each in tight if each.has_moved() and each not in roomy]:
                await self._take(_LEAST_TRIED, [START, *self._offers(moving)])
        if room > 0 or state.working:
            return _AGAIN_SECONDS
        return max(self._look_at - state.loop.time(), _AGAIN_SECONDS)

    def close(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _offers(self, reserves: list[Reserve]) -> list[str]:
        """What runs and remote steps that use these pools need, and what entities need."""
        pools = [each.slots for each in reserves]
        handlers = self._executor.handlers_using(pools)
        return [*(pool.name for pool in pools), *handlers, *self._always_offered]

    async def _take(self, limit: int, offers: Collection[str]) -> list[Actor]:
        """Claim, and return the actors that are new. Those that have mail get a turn too."""
        state, registry = self._state, self._registry
        if state.stopping:
            return []
        limit = 0 if registry.is_full else limit
        taken = []
        for key in await self._store.claim(state.id, state.clock(), limit, None, offers):
            is_held = key in registry.actors and registry.actors[key].held
            actor = registry.actor(key)
            actor.check_inbox()
            if not is_held:
                taken.append(actor)
            if timer := self._timers.pop(key, None):
                timer.cancel()
        return taken

    def _got_going(self, actor: Actor) -> bool:
        """Whether an instance that was claimed on trial turned out not to wait for a slot."""
        if actor.is_working and not actor.held:  # Its first turn has yet to end.
            return False
        return not any(actor in each.slots.waiting for each in self._reserves)

    def _hand_back(self, now: float) -> None:
        for reserve in self._reserves:
            if surplus := reserve.surplus(now):
                # An attempt that was cancelled or timed out can be followed only from here.
                busy = {attempt.recipient for attempt in self._executor.attempts.values()}
                for actor in surplus:
                    if actor not in busy:
                        self._let_go(actor, reserve.slots)

    def _let_go(self, actor: Actor, slots: Slots) -> None:
        key, loop = actor.key, self._state.loop
        seconds = inf if actor.wake_at is None else actor.wake_at - self._state.clock()
        if seconds < _TIMER_SECONDS or not actor.hand_back(slots.name):
            return
        if earlier := self._timers.pop(key, None):
            earlier.cancel()
        if seconds < inf:
            self._timers[key] = loop.call_later(seconds, self._wake, key)

    def _wake(self, key: str) -> None:
        del self._timers[key]
        self._registry.mailed(key)


class ScopedIntake:
    """The intake of a worker that does not serve. It takes only what it was told to drive."""

    def __init__(
        self,
        state: WorkerState,
        store: Store,
        registry: Registry,
        clients: Clients,
        scope: Scope,
        handlers: Collection[str],
        packages: list[str],
    ) -> None:
        self._state = state
        self._store = store
        self._registry = registry
        self._clients = clients
        self._scope = scope
        self._handlers = handlers
        self._packages = packages
        self._check_asked_at = -inf

    async def claim(self) -> float | None:
        """See `Intake.claim`."""
        state, registry, among = self._state, self._registry, set(self._scope.keys)
        # The holder of an instance that a caller here has asked may die with the request unread,
        # and there may be no other worker. This worker then records the request, and drives
        # nothing. It looks only now and then, so as not to take the instance from those that do.
        if not self._clients.asked:
            self._check_asked_at = state.loop.time() + _ASKED_SECONDS
        elif state.loop.time() >= self._check_asked_at:
            self._check_asked_at = state.loop.time() + _ASKED_SECONDS
            among.update(self._clients.asked)
        # A borrowed run may leave the scope while it is still held here, and then no other worker
        # can read its messages.
        among.update(key for key, actor in registry.actors.items() if actor.held)
        if state.stopping or not among:
            return None
        before = len(registry.actors)
        limit = 0 if registry.is_full else _MOST_TURNS
        offers = [START, THREAD, TASK, *self._handlers, *self._packages, self._clients.key]
        for key in await self._store.claim(state.id, state.clock(), limit, among, offers):
            registry.actor(key).check_inbox()
        return None if len(registry.actors) - before < _MOST_TURNS else _AGAIN_SECONDS

    def close(self) -> None:
        """It keeps no timers."""
