"""The runtime: a store, a pool of guests and a worker, behind one object."""

import asyncio
import os
from collections.abc import Collection
from contextlib import AsyncExitStack
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Self, get_args

import msgspec

from ripresa.app import App
from ripresa.core.run.report import RunInfo
from ripresa.guests.pool import GuestPool
from ripresa.protocol import values
from ripresa.protocol.artifact import Artifact, Diagnostic, Profile
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused, RipresaError
from ripresa.protocol.instances import FINISHED, Status, WaitKind, name_of
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits
from ripresa.protocol.messages import Start, Visit
from ripresa.runtime.programs import Program, Programs
from ripresa.runtime.run import Run, ask, has_stopped, is_abandoned_transient
from ripresa.store.contract import Query, Store
from ripresa.store.sqlite import SqliteStore
from ripresa.worker.worker import Settings, Worker

if TYPE_CHECKING:
    from ripresa.runtime.blocking import BlockingRuntime

DEFAULT_STORE = Path(".ripresa/ripresa.db")


class Runtime:
    """Open it with `async with`; or with `with`, for the same API without an event loop.

    While open it drives every unfinished run in the store. With `serve=False` it drives only those
    given to `run` and `resume`, and otherwise just records input for other processes to act on.
    On closing, running capabilities get `grace` to finish.
    """

    def __init__(
        self,
        app: App | None = None,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        limits: Limits = DEFAULT_LIMITS,
        sandbox: bool = True,
        serve: bool = True,
        grace: Duration = 5.0,
        max_threads: int = Settings.max_threads,
        max_tasks: int = Settings.max_tasks,
    ) -> None:
        self.app = app or App()
        self._location = os.fspath(store)
        self._limits = _checked(limits)
        self._sandbox = sandbox
        self._grace_seconds = seconds(grace)
        if min(max_threads, max_tasks) < 1:
            raise Refused("max_threads and max_tasks must be at least 1")
        self._settings = Settings(
            capabilities=self.app.capabilities,
            redact=self.app.redact,
            limits=self._limits,
            serve=serve,
            max_threads=max_threads,
            max_tasks=max_tasks,
        )
        self._programs = Programs(self.app, self._limits, self._prewarm)
        self._opened: Worker | None = None
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise RipresaError("the runtime is open already")
        async with AsyncExitStack() as stack:
            store = await self._open_store()
            stack.push_async_callback(store.close)
            guests = self._open_guests()
            stack.push_async_callback(guests.close)
            worker = Worker(store, guests, self._settings)
            await worker.start()
            stack.push_async_callback(worker.stop, self._grace_seconds)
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

    async def compile(self, program: Program) -> Artifact:
        """The program's artifact, whatever its diagnostics. The runtime need not be open."""
        return await self._programs.compile(program)

    async def check(self, program: Program, *, profile: Profile = "durable") -> list[Diagnostic]:
        """Every problem that can be known before a run. The runtime need not be open."""
        return self._programs.diagnose(await self.compile(program), profile)

    async def run(
        self,
        program: Program,
        params: Any = None,
        *,
        id: str | None = None,
        profile: Profile = "durable",
    ) -> Any:
        """Start a run, or attach to the one with this id and input, and wait for its result."""
        worker = self._worker
        run, start = await self._prepare(program, params, id, profile, eager=True)
        sighting = worker.clients.watch(run._key, has_stopped)
        try:
            await self._submit(run, start, new=id is None, drive=True)
            return await run._result(await sighting)
        finally:
            worker.clients.unwatch(run._key, sighting)

    async def start(
        self,
        program: Program,
        params: Any = None,
        *,
        id: str | None = None,
        profile: Profile = "durable",
    ) -> Run:
        """Like `run`, but give a handle as soon as the run is in the store."""
        run, start = await self._prepare(program, params, id, profile, eager=False)
        # No other process could take a transient run up.
        await self._submit(run, start, new=id is None, drive=profile == "transient")
        return run

    async def get(self, id: str) -> Run:
        """A handle on a stored run."""
        run = Run(self._worker, id)
        await run._head()
        return run

    async def resume(self, id: str) -> Run:
        """Like `get`, and drive the run here unless a live process is driving it."""
        run = Run(self._worker, id)
        if (await run._head()).status not in FINISHED:
            self._worker.take_up(run._key)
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
        worker = self._worker
        statuses = [status] if isinstance(status, str) else status
        _one_of(statuses, Status, "status")
        _one_of([waiting_for] if waiting_for else [], WaitKind, "kind of wait")
        if limit < 1:
            raise Refused("the limit must be at least 1")
        await self._fail_abandoned_transients()
        last = None if after is None else Run(worker, after)
        query = Query(
            kind="run",
            statuses=statuses,
            name=workflow,
            waiting_for=waiting_for,
            created_after=since,
            created_before=until,
            after=None if last is None else ((await last._head()).created_at, last._key),
            limit=limit,
        )
        found = await worker.store.search(query, worker.clock())
        return [RunInfo.of(name_of(each.key), each.head) for each in found]

    @property
    def _worker(self) -> Worker:
        if self._opened is None:
            raise RipresaError("the runtime is not open: use `async with Runtime(...)`, or `with`")
        return self._opened

    async def _open_store(self) -> Store:
        if "://" in self._location or self._location in ("", ":memory:"):
            scheme = self._location.partition("://")[0]  # the rest may hold a password
            raise Refused(f"a store is the path of a SQLite file, and {scheme!r} is not one")
        return await asyncio.to_thread(SqliteStore, Path(self._location).expanduser())

    def _open_guests(self) -> GuestPool:
        return GuestPool(self._limits, sandbox=self._sandbox)

    def _prewarm(self, language: Any) -> None:
        if self._opened is not None:
            self._opened.guests.prewarm(language)

    async def _prepare(
        self, program: Program, params: Any, id: str | None, profile: Profile, eager: bool
    ) -> tuple[Run, Start]:
        worker = self._worker
        entropy = worker.entropy(22).hex()
        # Generated ids sort by time, which keeps the store's writes close together.
        run = Run(worker, f"{int(worker.clock() * 1e3):011x}{entropy[32:]}" if id is None else id)
        text = values.encode({} if params is None else params, "params", self._limits)
        artifact = await self._programs.runnable(program, profile)
        await worker.artifacts.keep(artifact)
        workflow = PurePath(artifact.source.entry).stem
        return run, Start(artifact.hash, workflow, text, profile, entropy[:32], eager)

    async def _submit(self, run: Run, start: Start, *, new: bool, drive: bool) -> None:
        worker = self._worker
        if drive and new:
            worker.drive(run._key)
        await ask(worker, run._key, start, new=new)
        # Only now, since a refusal must not set the run that has this id going.
        if drive and not worker.drives(run._key):
            worker.take_up(run._key)

    async def _fail_abandoned_transients(self) -> None:
        worker = self._worker
        query = Query(kind="run", statuses=("running", "waiting"), tier="none", limit=10_000)
        found = await worker.store.search(query, worker.clock())
        abandoned = [each.key for each in found if is_abandoned_transient(each)]
        await asyncio.gather(*(ask(worker, key, Visit()) for key in abandoned))


def _checked(limits: Limits) -> Limits:
    try:
        return msgspec.convert(msgspec.to_builtins(limits), Limits)
    except msgspec.ValidationError as error:
        raise Refused(f"bad limits: {error}".replace("`$.", "`")) from None


def _one_of(given: Collection[str], choices: Any, what: str) -> None:
    for each in given:
        if each not in get_args(choices):
            raise Refused(f"{each!r} is not a {what}: use {', '.join(get_args(choices))}")
