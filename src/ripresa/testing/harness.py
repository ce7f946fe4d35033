"""One run on a production runtime, with a clock that jumps ahead when there is nothing to do."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ripresa.client.request import Program
from ripresa.client.run import Query
from ripresa.client.starting import StartRun
from ripresa.client.typed import Convert
from ripresa.core.run.report import ErrorInfo
from ripresa.guests.debugging.pool import DebugPool
from ripresa.guests.pool import GuestPool
from ripresa.protocol.artifact import Profile
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import FINISHED, Wait, key_of, kind_of, name_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.limits import Limits
from ripresa.protocol.messages import Address, CancelRun, Start, StoredMessage, encode_message
from ripresa.protocol.policy import Policy
from ripresa.runtime import queries
from ripresa.runtime.runtime import Runtime
from ripresa.runtime.starting import prepare
from ripresa.runtime.waiting import has_stopped
from ripresa.store.contract import Store
from ripresa.testing.effects import Effects, Provisions
from ripresa.testing.recording import TESTER, CrashPoint, Observed, RecordingStore
from ripresa.testing.results import Outcome, Stuck
from ripresa.testing.script import Cue, Script, open_waits
from ripresa.worker import logs
from ripresa.worker.controls import Controls

# A run that still goes on after the clock has jumped this often is reported as stuck.
MOST_JUMPS = 2000
# Once a capability has run for this long in real time, the test's clock moves on regardless. The
# capability may be waiting for a timer to cancel it.
_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.0005

_REMEDIES = {"signal": "kit.signal", "request": "kit.request", "approval": "kit.approve"}


class SharedGuests(DebugPool):
    """A pool that outlives its runtimes, since starting guests takes longer than most tests."""

    async def close(self) -> None:
        pass

    async def end(self) -> None:
        await super().close()


@dataclass(frozen=True)
class Setup:
    """What all the runs of a kit share."""

    provisions: Provisions
    policy: Policy | None
    limits: Limits
    guests: SharedGuests

    def copy(self) -> "Setup":
        """A copy in which each fake stays at the answer that it has reached now."""
        return dataclasses.replace(self, provisions=copy(self.provisions))


@dataclass(frozen=True)
class Plan:
    id: str
    start: Start
    cues: Sequence[Cue]
    stop_after_seconds: float | None
    convert: Convert
    query: Callable[[list[Entry], Query], Any]  # Answers from the run's journal.


class Harness(Runtime):
    _is_listed = False

    def __init__(
        self, setup: Setup, store: Path, now: float, crash_at: CrashPoint | None = None
    ) -> None:
        app = copy(setup.provisions.app)
        app.handlers = app.handlers | {
            n: fake.declared for n, fake in setup.provisions.fakes.items()
        }
        app.schedules = {}
        app.finish_hooks = []  # They would page someone for a failure in a test.
        super().__init__(app, store, policy=setup.policy, limits=setup.limits, grace=0)
        self.load_workflows_on_use()
        self.now = self._began = now
        self.observed = Observed(crash_at)
        self.effects = Effects(setup.provisions, self.observed, lambda: self.now - self._began)
        self.stuck: Stuck | None = None
        self._guests = setup.guests
        self._runs: list[str] = []
        self._settings = dataclasses.replace(
            self._settings, handlers=self.effects.handlers(app.handlers), clock=lambda: self.now
        )

    async def start_message(
        self, program: Program, params: object, id: str, profile: Profile
    ) -> Start:
        _, start = await prepare(self._local, StartRun(program, params, id, profile=profile))
        return start

    async def play(self, plan: Plan) -> Outcome:
        """Drive a run as far as it goes, with a new worker after a crash."""
        root = key_of("run", plan.id)
        script, self._runs = Script(plan.cues, root), [root]
        async with self._with_worker():
            await self._post(root, replace(plan.start, reply_to=Address(TESTER, "start")))
            if await self._drive(plan, script):
                return await self._outcome(plan, script)
        async with self._with_worker():
            await self._drive(plan, script)
            return await self._outcome(plan, script)

    @property
    def _controls(self) -> Controls:
        return Controls(self.worker)

    async def _open_store(self) -> Store:
        self._store = RecordingStore(Path(self._location), self.observed)
        return self._store

    def _open_guests(self) -> GuestPool:
        return self._guests

    @asynccontextmanager
    async def _with_worker(self) -> AsyncIterator[None]:
        async with self:
            try:
                yield
            except AssertionError:
                await self._cancel_leftovers()
                raise
            else:
                if not self._store.dead:
                    await self._cancel_leftovers()
            finally:
                await self._controls.abort()
                # A thread cannot be killed, so it is given time to finish before the next worker
                # starts.
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while self._controls.attempts and time.monotonic() < deadline:
                    await asyncio.sleep(_POLL_SECONDS)

    async def _drive(self, plan: Plan, script: Script) -> bool:
        """Drive the run as far as it can go. False if the worker crashed first."""
        root, heads, jumps = key_of("run", plan.id), self.observed.heads, 0
        stop_at = None if plan.stop_after_seconds is None else self._began + plan.stop_after_seconds
        while True:
            quiet = await self.settle()
            if self._store.dead:
                return False
            if isinstance(refusal := self.observed.replies.get("start"), ErrorInfo):
                raise Refused(refusal.message)
            if has_stopped(heads[root]):
                if quiet or not any(each.wanted for each in self._controls.attempts):
                    return True
            elif lacking := [w.name for _, w in open_waits(heads) if w.kind == "worker" and w.name]:
                raise Stuck(f"the program called {lacking[0]}, which the app lacks: use kit.fake")
            elif message := script.take(heads, self.now):
                await self._post(*message)
            elif stop_at is not None and self.now >= stop_at:
                return True
            else:
                soon = None if quiet else self.now + _PATIENCE_SECONDS
                moments = [*self._alarms(), script.next_due(self.now), stop_at, soon]
                moment = min((each for each in moments if each is not None), default=None)
                jumps += 1
                if moment is None or (stop_at is None and jumps > MOST_JUMPS):
                    self.stuck = self._explain(timers_go_on=moment is not None)
                    return True
                self.now = max(self.now, moment)

    async def settle(self) -> bool:
        """Do all that is due now. False if the worker crashed, or a capability is still running."""
        controls, deadline = self._controls, time.monotonic() + _PATIENCE_SECONDS
        # Turns can fail for a reason that no program sees, as when no sandbox can start.
        with controls.watching(self._runs) as raise_if_stuck:
            self.effects.wake_fakes()
            while not self._store.dead:
                if self.effects.mistake:
                    raise self.effects.mistake
                raise_if_stuck()
                if self._guests.terminal.is_taken:  # Time at a breakpoint does not count.
                    deadline = time.monotonic() + _PATIENCE_SECONDS
                if not controls.is_taking_turns and not await self._wake_instances():
                    asleep = self.effects.asleep
                    if all(each.wanted and each in asleep for each in controls.attempts):
                        return True
                    if time.monotonic() > deadline:
                        break
                await asyncio.sleep(_POLL_SECONDS)
            return False

    async def _wake_instances(self) -> bool:
        """Wake the instances that have mail or a due timer, and say whether any takes a turn."""
        controls = self._controls
        due = await self._store.due(controls.worker_id, self.now)
        for key in due + [key for key, at in controls.timers().items() if at <= self.now]:
            controls.wake(key)
        return controls.is_taking_turns

    def _alarms(self) -> list[float]:
        fakes = [self._began + until for until, _ in self.effects.asleep.values()]
        return [*self.observed.wake_at.values(), *self._controls.timers().values(), *fakes]

    async def answer(self, query: Query, id: str, log: list[Entry]) -> Any:
        return await queries.answer(self._local, query, id, log)

    async def _post(self, key: str, message: StoredMessage) -> None:
        await self._store.post(key, [encode_message(message)])
        self._controls.wake(key)

    async def _outcome(self, plan: Plan, script: Script) -> Outcome:
        report = await (await self.get(plan.id)).report()
        replies = self.observed.replies
        return Outcome(
            report.info,
            self.now - self._began,
            self.effects.calls.copy(),
            [replies[token] for token in script.requests if token in replies],
            {
                f"{each.name}/{each.key}": await self.entity(each.name, each.key).state()
                for each in await self.entities(limit=1_000_000)
            },
            [str(cue) for cue in script.unsent.values()],
            report.history.steps,
            [line.text for line in report.history.logs],
            # The journal is read now, since a run that has not finished is about to be cancelled.
            partial(plan.query, await logs.whole(self._store, key_of("run", plan.id))),
            plan.convert,
        )

    async def _cancel_leftovers(self) -> None:
        """Cancel unfinished runs, so that none holds a lock or goes on in the kit's next run."""
        self.observed.disarm()
        for key, head in list(self.observed.heads.items()):
            if kind_of(key) == "run" and head.status not in FINISHED:
                await self._post(key, CancelRun(force=True))
        while self._controls.is_taking_turns and not self._store.dead:
            await asyncio.sleep(_POLL_SECONDS)

    def _explain(self, timers_go_on: bool) -> Stuck:
        heads = self.observed.heads
        lines = [
            f"{heads[key].name} ({name_of(key)}) waits for {_described(wait)}"
            for key, wait in open_waits(heads)
        ]
        title = "the run waits for something that the test did not script"
        if timers_go_on:
            title = f"the run still goes on after {MOST_JUMPS:,} timers; bound it with stop_after"
        return Stuck("\n    ".join([f"{title}:", *lines[:20]]))


def _described(wait: Wait) -> str:
    text = f"{wait.kind} {wait.name!r}" if wait.name else wait.kind
    text += f" ({wait.detail:.200})" if wait.detail else ""
    return f"{text}: use {_REMEDIES[wait.kind]}" if wait.kind in _REMEDIES else text
