"""The runtime: a store, a pool of guests and a worker, behind one object."""

import builtins
import dataclasses
import os
from collections.abc import Collection
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import msgspec
from msgspec.structs import replace

from ripresa.app import App
from ripresa.core.checkpoint.workflow import Publication, Version
from ripresa.core.run.report import RunInfo
from ripresa.guests.pool import GuestPool
from ripresa.protocol import values
from ripresa.protocol.artifact import Artifact, Diagnostic, Language, Profile
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused, RipresaError
from ripresa.protocol.instances import (
    FINISHED,
    Status,
    WaitKind,
    checked_name,
    entity_key,
    key_of,
    name_of,
)
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits
from ripresa.protocol.messages import SetSchedule, Timetable
from ripresa.runtime import upkeep
from ripresa.runtime.arguments import Policies, checked, policies_of, some_of
from ripresa.runtime.asking import ask
from ripresa.runtime.backlogs import visit_backlogs
from ripresa.runtime.entity import Entity, EntityInfo
from ripresa.runtime.preflight import Misfit, Preflight
from ripresa.runtime.programs import Program, Programs
from ripresa.runtime.run import Run, current_head, has_stopped, signal_message
from ripresa.runtime.schedules import ScheduleInfo
from ripresa.runtime.starting import Signal, Starter
from ripresa.runtime.unmatched import Reporter
from ripresa.store.contract import Query, Store
from ripresa.store.locations import is_url, open_store
from ripresa.telemetry.switch import open_observer
from ripresa.worker import workflows
from ripresa.worker.deploys.offers import Offers
from ripresa.worker.readiness import get_ready
from ripresa.worker.worker import Settings, Worker

if TYPE_CHECKING:
    from ripresa.runtime.blocking import BlockingRuntime
    from ripresa.telemetry.metrics import Metrics

DEFAULT_STORE = Path(".ripresa/ripresa.db")


class Runtime:
    """Open it with `async with`; or with `with`, for the same API without an event loop.

    While open it drives everything in the store. With `serve=False` it drives only the runs given
    to `run`, `resume` and `Run.drive`, with what they need, and otherwise just records input for
    other processes to act on. On closing, running capabilities get `grace` to finish.
    """

    def __init__(
        self,
        app: App | None = None,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        policy: Policies = None,
        limits: Limits = DEFAULT_LIMITS,
        sandbox: bool = True,
        serve: bool = True,
        grace: Duration = 5.0,
        max_threads: int = Settings.max_threads,
        max_tasks: int = Settings.max_tasks,
        metrics: "Metrics | None" = None,
    ) -> None:
        self.app = app or App()
        self._location = os.fspath(store)
        self.limits = checked(limits, Limits)
        self.policies = policies_of(policy)
        self._sandbox = sandbox
        self.metrics = metrics
        self._grace_seconds = seconds(grace)
        if min(max_threads, max_tasks) < 1:
            raise Refused("max_threads and max_tasks must be at least 1")
        self._settings = Settings(
            handlers=self.app.handlers,
            offers=Offers(
                self.app.handlers,
                {
                    "roles": self.app.roles,
                    "repos": self.app.repos,
                    "knowledge": self.app.knowledge_sources,
                },
            ),
            admissions=self.app.admissions,
            policies=self.policies,
            redact=self.app.redact,
            limits=self.limits,
            serve=serve,
            max_threads=max_threads,
            max_tasks=max_tasks,
        )
        self._programs = Programs(self.app, self.limits, self.policies, self._prewarm)
        self._unmatched = Reporter(self.app, self.policies)
        self._opened: Worker | None = None
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise RipresaError("the runtime is open already")
        async with AsyncExitStack() as stack:
            observer = open_observer(self.metrics, self.app.redact, stack)
            store = await self._open_store()
            stack.push_async_callback(store.close)
            guests = self._open_guests()
            stack.push_async_callback(guests.close)
            worker = Worker(store, guests, dataclasses.replace(self._settings, observer=observer))
            await worker.start()
            stack.push_async_callback(worker.stop, self._grace_seconds)
            if self._settings.serve:
                await self._unmatched.examine(worker)
                stack.callback(worker.spawn(get_ready(worker)).cancel)
                stack.callback(worker.spawn(visit_backlogs(worker)).cancel)
            self._opened, self._closing = worker, stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._closing.aclose()
        finally:
            self._opened = None
            self._programs.leave_loop()

    def __enter__(self) -> "BlockingRuntime":
        from ripresa.runtime.blocking import BlockingRuntime

        self._blocking = BlockingRuntime(self)
        return self._blocking

    def __exit__(self, *_: object) -> None:
        self._blocking.close()

    def on_demand(self) -> "BlockingRuntime":
        """The blocking API, opened by its first call and closed when the main thread ends.

        For a module that a server imports before it forks, or a command imports and never uses.
        """
        from ripresa.runtime.blocking import OnDemand

        return OnDemand(self)

    def raise_if_fenced(self) -> None:
        """If another process has taken over its `s3://` store, it has stopped for good."""
        if self.worker.fenced is not None:
            raise self.worker.fenced

    async def compile(self, program: Program) -> Artifact:
        """The program's artifact, whatever its diagnostics. For a file, no store is needed."""
        return await self._programs.load(self._opened, program)

    async def check(
        self, program: Program, *, profile: Profile = "durable", policy: Policies = None
    ) -> list[Diagnostic]:
        """Every problem that can be known before a run. For a file, no store is needed."""
        return self._programs.diagnose(await self.compile(program), profile, policies_of(policy))

    async def run(
        self,
        program: Program,
        params: Any = None,
        *,
        id: str | None = None,
        profile: Profile = "durable",
        policy: Policies = None,
    ) -> Any:
        """Start a run, or attach to the one with this id and input, and wait for its result.

        `policy` narrows the runtime's own, for this run and all that descends from it.
        """
        worker = self.worker
        run, start = await self._starter.prepare(program, params, id, profile, policy, eager=True)
        await self._unmatched.examine_start(worker, start)
        sighting = worker.clients.watch(run.key, has_stopped)
        try:
            await self._starter.submit(run, start, new=id is None, drive=True)
            return await run._result(await sighting)
        finally:
            worker.clients.unwatch(run.key, sighting)

    async def start(
        self,
        program: Program,
        params: Any = None,
        *,
        id: str | None = None,
        profile: Profile = "durable",
        policy: Policies = None,
        signal: Signal | tuple[str, Any] | tuple[str, Any, str] | None = None,
        eager: bool = False,
        owner: str = "",
    ) -> Run:
        """Like `run`, but give a handle as soon as the run, and `signal`, are in the store.

        With `eager` the program begins in that commit: the handle comes later, the result sooner.
        An `owner` is someone other than the operator. A start attaches only to a run of its owner.
        """
        run, start = await self._starter.prepare(program, params, id, profile, policy, eager)
        if owner:
            start = replace(start, owner=checked(owner, str))
        if signal is not None:
            if profile == "transient" or not isinstance(signal, tuple):
                raise Refused("`signal` is a Signal(name, payload, id), and needs a durable run")
            start = replace(start, signal=signal_message(self.worker, *Signal(*signal)))
        await self._unmatched.examine_start(self.worker, start)
        # No other process could take a transient run up.
        await self._starter.submit(run, start, new=id is None, drive=profile == "transient")
        return run

    async def get(self, id: str) -> Run:
        """A handle on a stored run."""
        run = Run(self.worker, self._programs, id)
        await run._head()
        return run

    async def resume(self, id: str) -> Run:
        """Like `get`, and drive the run here unless a live process is driving it."""
        run = Run(self.worker, self._programs, id)
        if (await run._head()).status not in FINISHED:
            self.worker.take_up(run.key)
        return run

    async def list(
        self,
        *,
        status: Status | Collection[Status] = (),
        workflow: str | None = None,
        waiting_for: WaitKind | None = None,
        since: float | None = None,
        until: float | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        """Runs, newest first. For the next page, give the last one's id as `after`."""
        worker = self.worker
        statuses = some_of(status, get_args(Status), "status")
        some_of(waiting_for or (), get_args(WaitKind), "kind of wait")
        if limit < 1:
            raise Refused("the limit must be at least 1")
        await upkeep.fail_abandoned_transients(worker)
        last = None if after is None else Run(worker, self._programs, after)
        query = Query(
            kind="run",
            statuses=statuses,
            name=workflow,
            waiting_for=waiting_for,
            created_after=since,
            created_before=until,
            after=None if last is None else ((await last._head()).created_at, last.key),
            limit=limit,
        )
        found = await worker.store.search(query, worker.clock())
        return [RunInfo.of(name_of(each.key), current_head(each)) for each in found]

    async def prune(
        self,
        older_than: Duration,
        *,
        status: Status | Collection[Status] = (),
        dry_run: bool = False,
    ) -> int:
        """Delete the runs that finished longer ago than this, and give their number.

        One that an unfinished or a failed run may still need stays for as long as that run does.
        """
        statuses = some_of(status, sorted(FINISHED), "status of a finished run") or FINISHED
        before = self.worker.clock() - seconds(older_than)
        return await upkeep.prune(self.worker, before, statuses, dry_run)

    async def preflight(self) -> builtins.list[Misfit]:
        """The unfinished runs and stored entities that this app could not serve. It only reads."""
        return [each async for each in Preflight(self.worker, self._programs).misfits()]

    async def publish(
        self,
        program: Program,
        name: str | None = None,
        *,
        policy: Policies = None,
        publisher: str = "",
    ) -> Publication:
        """Make a program the latest version of a name, by default its file's. Runs stay pinned.

        `policy` binds every run of this version, whoever starts it. A `publisher` is someone other
        than the operator, who may use only a name that is new or already theirs.
        """
        policies = policies_of(policy)
        publication = await self._starter.publish(program, name, policies, publisher)
        if not publisher:
            await self._unmatched.examine(self.worker, policies)
        return publication

    async def workflows(self, name: str | None = None) -> builtins.list[Version]:
        """The latest version of every workflow; or, given a name, all its versions."""
        if name is not None:
            return await workflows.versions(self.worker.store, name)
        found = await upkeep.everything(self.worker, "workflow")
        return [msgspec.json.decode(each.head.summary, type=Version) for each in found]

    def entity(self, name: str, key: str | int) -> Entity:
        return Entity(self.worker, self.app, name, key)

    async def entities(
        self, name: str | None = None, *, after: EntityInfo | None = None, limit: int = 100
    ) -> builtins.list[EntityInfo]:
        """Those that have been used, newest first. For the next page, give the last as `after`."""
        worker = self.worker
        cursor = None if after is None else (after.created_at, entity_key(after.name, after.key))
        query = Query(kind="entity", name=name, after=cursor, limit=max(limit, 0))
        return [EntityInfo.of(each) for each in await worker.store.search(query, worker.clock())]

    async def schedule(
        self,
        name: str,
        workflow: str,
        cron: str,
        *,
        params: Any = None,
        timezone: str = "UTC",
        missed: Literal["once", "skip"] = "once",
        overlap: Literal["skip", "allow"] = "skip",
    ) -> ScheduleInfo:
        """Run a workflow or a machine at each tick of a cron line. The same name replaces it.

        Ticks that pass with no worker up start one run, or with `missed="skip"` none. A tick that
        finds the last run unfinished is skipped, unless `overlap="allow"`.
        """
        worker, key = self.worker, key_of("schedule", checked_name(name, "schedule name"))
        some_of(missed, ("once", "skip"), "rule for missed ticks")
        some_of(overlap, ("skip", "allow"), "rule for overlapping ticks")
        text = values.encode(
            {} if params is None else params, "params", self.limits, check_dataclasses=True
        )
        machine = self._starter.machine_named(
            checked_name(workflow, "workflow name"), text, "durable"
        )
        timetable = Timetable(workflow, cron, timezone, text, missed, overlap)
        if machine is None:
            await self._programs.runnable(worker, workflow, "durable")
        else:
            timetable = machine.schedule(timetable)
        message = SetSchedule(checked(timetable, Timetable), worker.entropy(16).hex())
        return ScheduleInfo.of(name, await ask(worker, key, message))

    async def unschedule(self, name: str) -> None:
        """Runs that it has started go on."""
        key = key_of("schedule", checked_name(name, "schedule name"))
        await ask(self.worker, key, SetSchedule(None))

    async def schedules(self) -> builtins.list[ScheduleInfo]:
        found = await upkeep.everything(self.worker, "schedule")
        return [ScheduleInfo.of(name_of(each.key), each.head.summary) for each in found]

    @property
    def worker(self) -> Worker:
        """For the layers that are built on a runtime, such as the server. Not a stable API."""
        if self._opened is None:
            raise RipresaError("the runtime is not open: use `async with Runtime(...)`, or `with`")
        return self._opened

    @property
    def _starter(self) -> Starter:
        return Starter(self.worker, self._programs)

    async def _open_store(self) -> Store:
        # git overwrites even an ignored file, such as a store in a work tree.
        if self.app.repos and not is_url(self._location):
            path = Path(self._location).expanduser()
            self.app.protect(
                *(f"{path}{end}" for end in ("", "-wal", "-shm", "-journal", "-workers"))
            )
        return await open_store(self._location, may_take_over=self._settings.serve)

    def _open_guests(self) -> GuestPool:
        return GuestPool(self.limits, sandbox=self._sandbox)

    def _prewarm(self, language: Language) -> None:
        if self._opened is not None:
            self._opened.guests.prewarm(language)
