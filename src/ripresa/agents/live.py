"""An agent's run in a worker's memory, and how it takes turns with the phases of its machine.

The run is an asyncio task that outlives a phase. Each phase lends it the machine, whose state is
all that will be stored, and ends when the run needs a commit, or can only wait for steps. That the
next phase has begun tells the run that the commit was made.

Nothing here is needed for recovery. A run that is missing is made again from the stored state.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, NoReturn, TypeVar

from ripresa.worker.residents import Residents

M = TypeVar("M")
T = TypeVar("T")

# How long a run is kept while no phase comes, as when its task waits for an approval.
LINGER_SECONDS = 30.0
# The calls of one reply take a few rounds of the event loop to get under way. A phase lets this
# many pass with no news before it ends, so that their steps start together.
_QUIET_ROUNDS = 6
# How often a phase that stays open for the calls under way asks whether it still should.
_RECHECK_SECONDS = 0.25


class Live(Generic[M]):
    def __init__(self, residents: Residents, has_unsaved: Callable[[M], bool]) -> None:
        # What the machine's state must hold for this run to be in step with it.
        self.token = ""
        self.is_crowded = False  # Several tool calls may be under way.
        self.is_dirty = False  # The state holds finished work that has not been committed.
        self.error: BaseException | None = None  # what the phase is to raise
        self.is_over = False  # The run has ended, or has been told to.
        self.machine: M | None = None  # while a phase runs
        self._residents = residents
        self._has_unsaved = has_unsaved
        self._task: asyncio.Task[None] | None = None
        self._next_phase = asyncio.Event()
        self._news = asyncio.Event()
        self._eviction: asyncio.TimerHandle | None = None
        self._wants_commit = False
        self._waiting = 0  # calls that have found, in this phase, that their step is under way
        self._working = 0  # requests and calls that are running in the worker
        self._holding = 0  # those of them that are changing the machine

    # The phase's side.

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(self._run(work))

    async def lend(
        self, machine: M, has_new_steps: Callable[[], bool], should_finish_here: Callable[[], bool]
    ) -> None:
        """Let the run go on until the phase should end.

        Calls that are under way then go on into the next phase. If that may run on another worker,
        which would make them again, this phase waits for them.
        """
        self._unlist()
        self.machine, self.is_dirty, self._wants_commit, self._waiting = machine, False, False, 0
        self._next_phase.set()
        self._next_phase = asyncio.Event()
        try:
            while True:
                self._news.clear()
                is_due = self.is_over or self._wants_commit or self.only_waits or has_new_steps()
                if self._holding or not is_due:
                    await self._news.wait()
                elif self._working and not self.is_over and should_finish_here():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RECHECK_SECONDS):
                            await self._news.wait()
                else:
                    return
                if self.is_crowded:
                    await self._until_quiet()
        finally:
            self.machine = None

    @property
    def only_waits(self) -> bool:
        """Whether nothing can happen until a step ends."""
        return bool(self._waiting) and not (self._working or self._wants_commit or self.is_over)

    def keep(self) -> str:
        """Keep the run for the next phase, which must know the token that this gives."""
        self.token = secrets.token_urlsafe(9)
        self._residents[self.token] = self
        self._eviction = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._cancel)
        return self.token

    async def aclose(self) -> None:
        self._cancel()
        if self._task is not None and not self._task.done():
            await asyncio.wait([self._task])

    # The run's side.

    async def borrow(self) -> M:
        """The machine, which is good until the caller next awaits."""
        while self.machine is None or self.is_over:
            await self._next_phase.wait()
        return self.machine

    async def committed(self) -> M:
        """The machine, once all that has finished is committed."""
        while True:
            machine = await self.borrow()
            if not (self.is_dirty or self._has_unsaved(machine)):
                return machine
            self._wants_commit = True
            await self._until_next_phase()

    async def wait_for(self, find: Callable[[M], T | None]) -> T:
        """Wait until a step has ended, and `find` gives its outcome."""
        while (found := find(await self.borrow())) is None:
            self._waiting += 1
            await self._until_next_phase()
        return found

    async def work(self, body: Callable[[], Awaitable[T]]) -> T:
        """Run what may take long, and needs a phase to stay open for it."""
        self._working += 1
        try:
            return await body()
        finally:
            self._working -= 1
            self._news.set()

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[M]:
        """Run the machine's own code. The phase cannot end meanwhile, and an error is the phase's.

        So an agent's hooks, which could swallow that error, never see it.
        """
        machine = await self.borrow()
        self._holding += 1
        try:
            yield machine
            return
        except Exception as error:
            self.error = error
        finally:
            self._holding -= 1
            self._news.set()
        await self.stop()

    async def stop(self) -> NoReturn:
        """End the phase. It cancels the run."""
        self.is_over = True
        while True:
            await self._until_next_phase()

    async def _until_next_phase(self) -> None:
        self._news.set()
        await self._next_phase.wait()

    async def _until_quiet(self) -> None:
        rounds = 0
        while rounds < _QUIET_ROUNDS:
            self._news.clear()
            await asyncio.sleep(0)
            rounds = 0 if self._news.is_set() else rounds + 1

    async def _run(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except BaseException as error:  # A tool may raise anything, even `SystemExit`.
            self.error = self.error or error
        self.is_over = True
        self._news.set()

    def _unlist(self) -> None:
        self._residents.pop(self.token, None)
        if self._eviction is not None:
            self._eviction.cancel()

    def _cancel(self) -> None:
        self._unlist()
        if self._task is not None:
            self._task.cancel()
