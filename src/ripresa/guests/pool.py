"""The pool of guest processes, which decides where each run goes.

The pool is a bounded cache. Runs of one program and tenant share a process. When the pool is full,
an empty process is ended, or else the least recently used that can be spared, whose runs replay
when they are next needed.
"""

import asyncio
import os
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from time import monotonic
from typing import TypeAlias

from ripresa.guests.errors import Evicted, Exhausted
from ripresa.guests.forkserver import ForkServer, cannot_start
from ripresa.guests.launch import ENGINES
from ripresa.guests.meter import CHECK_SECONDS
from ripresa.guests.process import Guest, Placement
from ripresa.guests.wire import Setup
from ripresa.protocol.artifact import Artifact, Language
from ripresa.protocol.errors import SandboxError
from ripresa.protocol.hostapi import HOST_API_VERSION, Begin, Feed, Reaction
from ripresa.protocol.limits import Limits
from ripresa.protocol.python import PYDANTIC, instead_of_package, unavailable

__all__ = ["Capacity", "Conversation", "Evicted", "Exhausted", "GuestPool"]

# When the pool is full, a process that holds runs may be ended once it has been unused for
# REST_SECONDS. A process that is never unused would starve the runs that wait for a place, so after
# TURN_SECONDS of life it may also be ended between any two steps.
REST_SECONDS = 0.1
TURN_SECONDS = 2.0

# A program gets another process, to use another core, when each of its processes has this many
# unanswered feeds and is not keeping up with the host.
LONG_BACKLOG = 32
HOT_PROCESSES = min(os.cpu_count() or 1, 4)

# The part of the pool's processes that may be filled with idle runs.
_IDLE_PART = 0.75

# Each set of packages has a fork server. Past this many, those that have no guests are ended.
_KEPT_SERVERS = 6

Program: TypeAlias = tuple[str, str]  # an artifact's hash, and a tenant


@dataclass(frozen=True)
class Capacity:
    """Bounds on the size of the pool, and on how long it keeps an empty process."""

    processes: int = 64
    runs_per_process: int = 256
    idle_seconds: float = 30.0  # A process with no runs exits after this long.
    # A process that was started for a burst of runs, or that grew in one, exits this much sooner,
    # to give its memory back.
    spare_seconds: float = 0.5
    # Once the processes together have grown by this much, they take no further idle runs.
    idle_bytes: int = 1 << 30


class Conversation(Placement):
    """One run's conversation with whichever guest holds it."""

    def __init__(
        self, pool: "GuestPool", artifact: Artifact, tenant: str, sharing_limit: int
    ) -> None:
        super().__init__(sharing_limit)
        self.artifact = artifact
        self.program: Program = (artifact.hash, tenant)
        self._pool = pool

    @property
    def is_placed(self) -> bool:
        return self.guest is not None

    def send(self, feed: Feed, *, alone: bool = False) -> asyncio.Future[Reaction]:
        """Feed the run one or more events. `Begin` starts it afresh, as it must after `Evicted`.

        `alone` says that the caller has nothing else to do, so there is no batch to wait for.
        The future fails with `Evicted`, `Exhausted` or `SandboxError`.
        """
        begins = type(feed.events[0]) is Begin
        if begins:
            self.close()
        elif self.answer:
            raise RuntimeError("the run's last feed is not answered yet")
        self.answer = answer = self._pool._watch().create_future()
        if begins:
            self._pool._place(self, feed, alone)
        elif self.guest:
            self.guest.feed(self, feed, alone)
        else:
            self.fail(Evicted())
        return answer

    def close(self) -> None:
        """Free the run's state in its guest, and cancel a feed that is not answered yet."""
        if self.answer:
            self.answer.cancel()
            self.answer = None
        if self.guest:
            self.guest.release(self)
        else:
            self._pool._waiting.pop(self, None)


class GuestPool:
    """Starts guest processes, places runs in them, and checks them against their limits."""

    def __init__(
        self,
        limits: Limits,
        *,
        sandbox: bool = True,
        capacity: Capacity = Capacity(),
        engines: Mapping[Language, str] = ENGINES,
        packages: Container[str] = (PYDANTIC,),
    ) -> None:
        self._packages = packages
        self._limits = limits
        self._sandbox = sandbox
        self._capacity = capacity
        self._engines = engines
        self._servers: dict[tuple[Language, tuple[str, ...]], ForkServer] = {}
        self._guests: dict[Guest, None] = {}
        self._shared: dict[Program, list[Guest]] = {}
        # These runs wait for a free place, in order of arrival, each with its first feed.
        self._waiting: dict[Conversation, Feed] = {}
        # This is set only while a check is scheduled at the short interval.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._admission_due = False
        self._random = Random(0)
        self._closed = False
        self._grown_bytes = 0  # This is the growth of all the processes, as last measured.

    def load(self) -> float:
        """How full the pool is. From 1 on, the rest of it is for runs that have work to do."""
        capacity = self._capacity
        processes = len(self._guests) / (capacity.processes * _IDLE_PART)
        return max(processes, self._grown_bytes / capacity.idle_bytes)

    def prewarm(self, language: Language) -> None:
        """Start the language's fork server, without waiting for it. Needs no running loop."""
        if not self._closed:
            self._server(language)

    def stand_by(self, artifact: Artifact) -> None:
        """Start a process for a program ahead of its runs, if it has none and a place is free."""
        run = self.open(artifact)
        if self._has_free_place and run.program not in self._shared and not self._closed:
            # A run that meets the same trouble reports it.
            with suppress(OSError, SandboxError):
                self._start_guest(run)
            self._watch()

    def open(self, artifact: Artifact, *, tenant: str = "", isolated: bool = False) -> Conversation:
        """Open a conversation for one run. No process is chosen until its first feed.

        A process serves one artifact for one tenant. An `isolated` run gets a process to itself.
        """
        return Conversation(
            self, artifact, tenant, 1 if isolated else self._capacity.runs_per_process
        )

    async def close(self) -> None:
        """End every process. Feeds in flight fail with `Evicted`."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for run in self._waiting:
            run.fail(Evicted())
        self._waiting.clear()
        for guest in list(self._guests):
            guest.stop()
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    def _server(self, language: Language, packages: tuple[str, ...] = ()) -> ForkServer:
        server = self._servers.get((language, packages))
        if server is None or not server.alive:
            # A server imports its packages before any confinement, so no caller is trusted here.
            for name in packages:
                if name not in self._packages:
                    raise cannot_start(f"{unavailable(name)}; {instead_of_package(name)}")
            self._end_spare_servers()
            server = ForkServer(self._engines[language], packages)
            self._servers[language, packages] = server
        return server

    def _end_spare_servers(self) -> None:
        for key, server in list(self._servers.items()):
            if len(self._servers) >= _KEPT_SERVERS and not server.has_guests:
                del self._servers[key]
                if server.alive:
                    server.shut_down()

    def _place(self, run: Conversation, feed: Feed, alone: bool) -> None:
        if self._closed:
            run.fail(SandboxError("the guest pool is closed"))
        elif not self._try_to_place(run, feed, may_start=not self._waiting, alone=alone):
            self._waiting[run] = feed

    def _try_to_place(
        self, run: Conversation, feed: Feed, *, may_start: bool, alone: bool = False
    ) -> bool:
        """Give the run a process, or fail it. Return False if it has to wait for a place."""
        guest = self._shared_guest(run)
        if may_start and (guest is None or self._worth_another(run, guest)):
            if not self._make_room():
                return False
            try:
                guest = self._start_guest(run)
            except (OSError, SandboxError) as error:
                run.fail(cannot_start(error) if isinstance(error, OSError) else error)
                return True
        if guest is None:
            return False
        guest.admit(run)
        guest.feed(run, feed, alone)
        return True

    def _shared_guest(self, run: Conversation) -> Guest | None:
        """Return the first process that could take the run promptly, or else the least loaded."""
        loaded = []
        for guest in self._shared.get(run.program, ()):
            has_room = len(guest.runs) < guest.max_runs <= run.sharing_limit
            if has_room and not guest.stalled and not guest.bloated:
                if not _is_behind(guest) and not guest.has_hog:
                    return guest
                loaded.append(guest)
        return min(loaded, key=lambda guest: (guest.has_hog, guest.backlog), default=None)

    def _worth_another(self, run: Conversation, best: Guest) -> bool:
        """Would a new process, in a place that is free, serve the run sooner than `best`?"""
        hot = _is_behind(best) and len(self._shared[run.program]) < HOT_PROCESSES
        return (hot or best.has_hog) and self._has_free_place

    def _start_guest(self, run: Conversation) -> Guest:
        artifact = run.artifact
        guest = self._new_guest(
            run,
            self._server(artifact.source.runs_as, artifact.packages),
            Setup(HOST_API_VERSION, artifact.code, self._limits, self._sandbox),
            partial(self._vacated, run.program),
        )
        self._guests[guest] = None
        if guest.max_runs > 1:
            self._shared.setdefault(run.program, []).append(guest)
        return guest

    def _new_guest(
        self, run: Conversation, server: ForkServer, setup: Setup, vacated: Callable[[Guest], None]
    ) -> Guest:
        return Guest(server, setup, run.sharing_limit, vacated)

    @property
    def _has_free_place(self) -> bool:
        return len(self._guests) < self._capacity.processes

    def _make_room(self) -> bool:
        """Tell whether a new process may start, ending an old one first if the pool is full."""
        if self._has_free_place:
            return True
        spare = self._spare_guest()
        if spare:
            spare.stop()
        return spare is not None

    def _spare_guest(self) -> Guest | None:
        """Return the process that costs least to end: an empty one, or the longest unused."""
        if empty := [guest for guest in self._guests if not guest.runs]:
            return self._random.choice(empty)  # `util/cache.py` says why this is not the oldest.
        now = monotonic()
        spares = (
            guest
            for guest in self._guests
            if guest.resting
            and (now - guest.used_at > REST_SECONDS or now - guest.started_at > TURN_SECONDS)
        )
        return min(spares, key=lambda guest: guest.used_at, default=None)

    def _vacated(self, program: Program, guest: Guest) -> None:
        """Handle a process that has ended or lost its last run, which may let a waiting run in."""
        if not guest.alive:
            del self._guests[guest]
            if guest.max_runs > 1:
                self._shared[program].remove(guest)
                if not self._shared[program]:
                    del self._shared[program]
        loop = self._watch()
        if self._waiting and not self._admission_due:
            self._admission_due = True
            loop.call_soon(self._admit_waiting)

    def _admit_waiting(self) -> None:
        """Place the waiting runs in order of arrival.

        Once a run is stuck, those behind it may only join existing processes, so that it keeps its
        claim on the next free place.
        """
        self._admission_due = False
        stuck: set[tuple[Program, int]] = set()
        for run, feed in list(self._waiting.items()):
            if stuck and run.program not in self._shared:
                continue
            kind = (run.program, run.sharing_limit)
            if kind not in stuck and self._try_to_place(run, feed, may_start=not stuck):
                del self._waiting[run]
            else:
                stuck.add(kind)

    def _watch(self) -> asyncio.AbstractEventLoop:
        """Make sure that the guests will be checked soon. One timer serves the whole pool."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._check_in(CHECK_SECONDS)
        return self._loop

    def _check_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._closed:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._check_guests)

    def _check_guests(self) -> None:
        """Enforce the limits on busy guests, end the idle ones, and schedule the next check."""
        now = monotonic()
        spares = {guest for guests in self._shared.values() for guest in guests[1:]}
        spares |= {guest for guest in self._guests if guest.peak_runs > LONG_BACKLOG}

        def expiry(guest: Guest) -> float:
            idle_seconds = self._capacity.idle_seconds
            patience = self._capacity.spare_seconds if guest in spares else idle_seconds
            return guest.used_at + min(patience, idle_seconds)

        for guest in list(self._guests):
            if guest.busy:
                guest.enforce_limits()
                if guest.alive and guest.stalled and self._could_start_another():
                    guest.evict_the_delayed()
            elif not guest.runs and now >= expiry(guest):
                guest.stop()
            else:
                guest.stalled = False
        self._grown_bytes = sum(guest.grown_bytes for guest in self._guests)
        self._admit_waiting()
        if self._waiting or any(guest.busy for guest in self._guests):
            self._loop = asyncio.get_running_loop()
            self._check_in(CHECK_SECONDS)
            return
        self._loop = None
        if expiries := [expiry(guest) for guest in self._guests if not guest.runs]:
            self._check_in(min(expiries) - now)

    def _could_start_another(self) -> bool:
        """Could an evicted run get a new process? If not, it is better off where it is."""
        return self._has_free_place or self._spare_guest() is not None


def _is_behind(guest: Guest) -> bool:
    return guest.backlog >= LONG_BACKLOG and not guest.keeps_up
