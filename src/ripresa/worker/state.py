"""The few facts about a worker that most of its parts need."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct, field

from ripresa.core.turn import Restores

_NEVER_RESTORED = Restores()


class WorkerState(Struct):
    id: str
    # Epoch seconds, on the clock that all workers of the store share. The loop has its own clock.
    clock: Callable[[], float]
    loop: asyncio.AbstractEventLoop
    # Once this is set, the worker claims no more instances and starts no more effects.
    stopping: bool = False
    # How many actors are taking a turn or are about to. A lone turn skips the waits that exist
    # only to batch commits and guest messages.
    working: int = 0
    restores: Restores = _NEVER_RESTORED
    fair_by: str = ""  # See `Host.fair_by`.
    _variables: contextvars.Context = field(default_factory=contextvars.Context)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task of the worker's own. It does not inherit the caller's context variables."""
        return self.loop.create_task(work, context=self._variables)
