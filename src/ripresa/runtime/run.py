"""A handle on one run."""

import asyncio
import getpass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ripresa.core.run import repair, replay
from ripresa.core.run.report import ErrorInfo, History, RunInfo, RunReport
from ripresa.core.run.state import RunState
from ripresa.guests.errors import Evicted, Exhausted
from ripresa.protocol import messages, values
from ripresa.protocol.artifact import Artifact, Source
from ripresa.protocol.errors import Failure, NotFound, Refused
from ripresa.protocol.hostapi import Feed, Reaction
from ripresa.protocol.instances import FINISHED, Head, Wait, checked_name, key_of
from ripresa.protocol.journal import Ended, Entry, Record, Stopped, decode_entry
from ripresa.protocol.policy import Policy
from ripresa.runtime import driving
from ripresa.runtime.arguments import checked_text
from ripresa.runtime.asking import ask, require_own_loop
from ripresa.runtime.driving import through_outages
from ripresa.runtime.errors import BY_STATUS
from ripresa.runtime.programs import Program, Programs, published
from ripresa.store.contract import StoredInstance
from ripresa.worker import logs
from ripresa.worker.clients import Sighting
from ripresa.worker.worker import Worker

_NOTE_CHARS = 10_000


class ReplayReport(Struct, frozen=True):
    id: str
    matches: bool
    error: ErrorInfo | None  # where it parts from the journal


def has_stopped(head: Head) -> bool:
    return head.status in FINISHED or head.status == "halted"


def is_abandoned_transient(instance: StoredInstance) -> bool:
    head = instance.head
    return head.tier == "none" and instance.holder is None and head.status not in FINISHED


def current_head(instance: StoredInstance) -> Head:
    """A worker that dies cannot say so in the heads that it leaves."""
    head = instance.head
    if head.status != "running" or instance.holder is not None:
        return head
    return replace(head, waiting_for=(Wait("worker", detail="its process died"), *head.waiting_for))


def signal_message(worker: Worker, name: str, payload: Any, id: str | None) -> messages.Signal:
    text = values.encode(payload, "payload", worker.limits, check_dataclasses=True)
    return messages.Signal(
        checked_text(name, "a signal's name", 200),
        text,
        "" if id is None else checked_text(id, "an id", 200),
    )


class Run:
    """Works wherever the run is being driven, and when it is not being driven at all."""

    def __init__(self, worker: Worker, programs: Programs, id: str) -> None:
        self.id = checked_name(id, "run id")
        self._worker = worker
        self._programs = programs
        self.key = key_of("run", id)  # in the store
        self._history = History()
        self._history_of: float | None = None  # when that run was created: an id can be reused
        self._read_to = 0

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def result(self) -> Any:
        """Wait for the program's return value. Raises a `RunError` if there is none."""
        return await self._result(await self._until_stopped())

    async def wait(self) -> RunInfo:
        """Wait until the run has ended or halted."""
        return await self._describe(*await self._until_stopped())

    async def drive(self) -> RunInfo:
        """Drive the run, and what it needs, until it stops or only outside input can move it.

        It stays through timers, but not for a timeout over a minute away on a wait for input.
        """
        with self._worker.following(self.key) as scope:
            stuck = asyncio.ensure_future(driving.until_stuck(self._worker, scope))
            stopped = asyncio.ensure_future(self._until_stopped())
            try:
                done, _ = await asyncio.wait([stuck, stopped], return_when=asyncio.FIRST_COMPLETED)
                for each in done:
                    each.result()
            finally:
                stuck.cancel()
                stopped.cancel()
            if self.key not in scope.visited:  # it had stopped already; a turn names its children
                await through_outages(lambda: ask(self._worker, self.key, messages.Visit()))
            await driving.until_tidy(self._worker, scope)
        return await through_outages(self.info)

    async def info(self) -> RunInfo:
        return await self._describe(await self._head(), None)

    async def report(self) -> RunReport:
        """The run with its steps and logs. Asking again reads only what is new, into `history`."""
        info = await self.info()
        if info.created_at != self._history_of:
            self._history, self._history_of, self._read_to = History(), info.created_at, 0
        history = self._history
        async for position, entry in logs.entries(self._worker.store, self.key, self._read_to):
            if position > self._read_to:  # another call may be reading beside this one
                history.add(entry)
                self._read_to = position
        return RunReport(info, history)

    async def source(self) -> Source | None:
        """The program that the run is on. A machine has none."""
        hash = (await self.report()).history.source
        return (await self._worker.artifacts.get(hash)).source if hash else None

    async def signal(self, name: str, payload: Any = None, *, id: str | None = None) -> None:
        """Buffer a signal for `ctx.wait_signal`. The same `id` again is a no-op."""
        await ask(self._worker, self.key, signal_message(self._worker, name, payload, id))

    async def ask(self, name: str, payload: Any = None, *, id: str | None = None) -> Any:
        """Send a request for `ctx.wait_request`, and wait for the program's `ctx.reply`.

        The same `name` and `id` again send nothing, and get the first one's reply.
        """
        message = signal_message(self._worker, name, payload, id)
        return values.decode(await ask(self._worker, self.key, replace(message, request=True)))

    async def approve(
        self, approval: str | None = None, *, by: str | None = None, note: str = ""
    ) -> str:
        """Give the id of what was approved. It must be named if more than one is open."""
        return await self._answer(True, approval, by, note)

    async def reject(
        self, approval: str | None = None, *, by: str | None = None, note: str = ""
    ) -> str:
        """Like `approve`, but the program gets `Rejected`."""
        return await self._answer(False, approval, by, note)

    async def cancel(self, *, force: bool = False) -> None:
        """Have the run clean up and end; with `force`, end at once. A finished run stays as is."""
        await ask(self._worker, self.key, messages.CancelRun(bool(force)))

    async def retry(self, *, dry_run: bool = False) -> None:
        """Let a failed or halted run go on from the step that failed, keeping all that finished.

        With `dry_run`, only raise the refusal, if there would be one.
        """
        await ask(self._worker, self.key, messages.RetryRun(bool(dry_run)))

    async def replay(self, program: Program | None = None) -> ReplayReport:
        """Try the journal against a program, by default its own. It has no effects."""
        log = await logs.whole(self._worker.store, self.key)
        loaded = replay.load(self.id, log)
        if loaded is None:
            raise NotFound(f"there is no run {self.id}")
        state = loaded[0]
        if state.transient or not state.source:
            raise Refused(f"run {self.id} is not recovered by replay")
        if program is None:
            artifact = await self._worker.artifacts.get(state.source)
        else:
            artifact = await self._programs.sound(self._worker, program)
        outcome = await self._try(artifact, log, state)
        error = ErrorInfo.of(outcome) if isinstance(outcome, Failure) else None
        return ReplayReport(self.id, error is None, error)

    async def upgrade(self, program: Program) -> None:
        """Move the run to new source. Refused unless its journal replays there, within policy."""
        publishers: tuple[Policy, ...] = ()
        if isinstance(program, str):
            program, publishers = await published(self._worker, program)
        artifact = await self._programs.runnable(self._worker, program, "durable")
        await self._worker.artifacts.keep(artifact)
        interface = await self._worker.interfaces.keep(artifact.manifest)
        await ask(self._worker, self.key, messages.Upgrade(artifact.hash, publishers, interface))

    async def _answer(self, approved: bool, approval: str | None, by: str | None, note: str) -> str:
        by = checked_text(_user() if by is None else by, "who decides", 200)
        note = checked_text(note, "a note", _NOTE_CHARS) if note else ""
        approval = "" if approval is None else checked_text(approval, "an approval's id", 200)
        message = messages.Answer(approved, by, note, approval)
        return str(values.decode(await ask(self._worker, self.key, message)))

    async def _try(
        self, artifact: Artifact, log: list[Entry], state: RunState
    ) -> tuple[int, ...] | Failure:
        session = self._worker.guests.open(artifact, isolated=True)  # it may be anyone's source

        async def guest(feed: Feed) -> Reaction | Failure:
            try:
                return await session.send(feed)
            except Exhausted as exhausted:
                return exhausted.failure

        try:
            while True:
                try:
                    return await repair.plan_upgrade(state, log, guest)
                except Evicted:
                    if self._worker.stopping:
                        raise Refused("the runtime is closed") from None
        finally:
            session.close()

    async def _head(self) -> Head:
        require_own_loop(self._worker)
        found = await self._worker.store.get([self.key], self._worker.clock())
        if not found:
            raise NotFound(f"there is no run {self.id}")
        if is_abandoned_transient(found[0]):
            await ask(self._worker, self.key, messages.Visit())
            return await self._head()
        return current_head(found[0])

    async def _until_stopped(self) -> Sighting:
        clients = self._worker.clients
        sighting = clients.watch(self.key, has_stopped)
        try:
            head = await through_outages(self._head)
            return (head, None) if has_stopped(head) else await sighting
        finally:
            clients.unwatch(self.key, sighting)

    async def _result(self, sighting: Sighting) -> Any:
        head, last = sighting
        if head.status != "completed":
            raise BY_STATUS[head.status](RunInfo.of(self.id, head))
        return values.decode(await self._returned(last))

    async def _describe(self, head: Head, last: Record | None) -> RunInfo:
        result = await self._returned(last) if head.status == "completed" else "null"
        return RunInfo.of(self.id, head, result)

    async def _returned(self, last: Record | None) -> values.Json:
        if not isinstance(last, Ended):
            data = await through_outages(lambda: self._worker.store.last_entry(self.key))
            last = decode_entry(data, self.key).records[-1] if data else None
        if isinstance(last, Stopped):  # a step that lost a race has outlasted the run
            log = await through_outages(lambda: logs.whole(self._worker.store, self.key))
            ends = [each for entry in log for each in entry.records if isinstance(each, Ended)]
            last = ends[-1] if ends else None
        if not isinstance(last, Ended):
            raise NotFound(f"there is no run {self.id} any more")
        return last.value


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Refused("this account has no name, so say who decides with `by`") from None
