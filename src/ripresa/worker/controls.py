"""All that the test kit may see of a worker, or do to it.

The kit runs a worker on a clock of its own, which it moves only when there is nothing left to do.
So it has to know when the worker is idle, and which timers the worker keeps in memory.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from ripresa.core.turn import Effect
from ripresa.worker.attempt import Recipient
from ripresa.worker.handlers.base import Caller
from ripresa.worker.worker import Worker


class RunningAttempt(Caller, Protocol):
    """The `Caller` that a worker passes to a handler, with what the kit's fakes need of it."""

    effect: Effect
    recipient: Recipient
    wanted: bool  # false once it has timed out or been cancelled

    def time_out(self) -> None:
        """End the attempt as its timeout would. The worker's own timer runs in real time."""


class Controls:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.worker_id = worker.id

    @property
    def is_taking_turns(self) -> bool:
        return self._worker.state.working > 0

    @property
    def attempts(self) -> Collection[RunningAttempt]:
        """Every attempt whose code has yet to return."""
        return self._worker.executor.attempts.values()

    def timers(self) -> dict[str, float]:
        """When each instance in memory next needs a turn. The store lacks those of held ones."""
        actors = self._worker.registry.actors.values()
        return {actor.key: actor.wake_at for actor in actors if actor.wake_at is not None}

    def wake(self, key: str) -> None:
        """Give an instance a turn, in which it reads its inbox and fires its due timers."""
        self._worker.mailed(key)

    async def abort(self) -> None:
        """Stop the worker as a crash would."""
        await self._worker.abort()

    @contextmanager
    def watching(self, keys: Iterable[str]) -> Iterator[Callable[[], None]]:
        """Yield a function that raises if the turns of one of these instances keep failing."""
        clients = self._worker.clients
        watches = {key: clients.watch(key, lambda _: False) for key in keys}

        def raise_if_stuck() -> None:
            for watch in watches.values():
                if watch.done():
                    watch.result()

        try:
            yield raise_if_stuck
        finally:
            for key, watch in watches.items():
                clients.unwatch(key, watch)
