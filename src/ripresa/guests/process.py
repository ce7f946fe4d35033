"""The host's side of one guest process: its runs, its limits, and which run to blame if it dies.

A *task* is the guest's work on one event, or on closing one run. The limit on CPU time applies to
each task. A run is failed only when it is certainly at fault. Otherwise it is evicted, and replays
in a process with fewer other runs, until it is alone and there is no doubt.
"""

import os
import signal
import socket
import sys
import tempfile
from asyncio import Future
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import IO, Literal

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from ripresa.guests import wire
from ripresa.guests.errors import Evicted, Exhausted
from ripresa.guests.feeds import leading_part
from ripresa.guests.forkserver import ForkServer, cannot_start
from ripresa.guests.launch import describe_exit
from ripresa.guests.meter import Meter
from ripresa.guests.pipe import Pipe, Violation
from ripresa.guests.wire import DOING, ORDERS_DONE, SKIP_THROUGH, TASKS, Order, Reply, Setup
from ripresa.protocol.errors import Failure, SandboxError
from ripresa.protocol.hostapi import HOST_API_VERSION, Feed, Reaction

# A task that has run for this long is holding up the other runs of its process.
STALL_SECONDS = 0.07
# A guest that answers each feed within QUICK_FEED_SECONDS is as fast as the host, so a second guest
# would only compete with the host for a core. If it cleared its last backlog that fast, we assume
# the same of the current one, until that is QUICK_BACKLOG_SECONDS old.
QUICK_FEED_SECONDS = 0.00015
QUICK_BACKLOG_SECONDS = 0.03
# Loading an engine runs no program code, so a tight `guest_cpu_seconds` does not apply to it.
START_SECONDS = 30.0

Cause = Literal["cpu", "memory", "crash"]

_decode_version = Decoder(tuple[int]).decode
_decode_replies = Decoder(list[Reply]).decode


class Placement:
    """Where a run is placed, and what earlier placements have shown about it."""

    def __init__(self, sharing_limit: int) -> None:
        # The run may only join a process that takes at most this many runs. With 1, it runs alone.
        self.sharing_limit = sharing_limit
        self.guest: Guest | None = None
        self.number = 0  # This identifies the run within that guest.
        self.answer: Future[Reaction] | None = None
        self.offered = 0  # This counts the events in the feed that awaits its answer.
        # This is set once a guest has answered that it did not take the run's feed at all.
        self.was_dropped = False

    def fail(self, error: Exception) -> None:
        answer, self.answer = self.answer, None
        if answer and not answer.done():
            answer.set_exception(error)

    def share_less(self, current: int) -> None:
        """Halve the number of runs that this one may share a process with.

        At worst it ends up alone, so it cannot be evicted again and again for ever.
        """
        self.sharing_limit = max(1, current // 2)


class Guest:
    """One guest process, and the runs that it holds."""

    def __init__(
        self, server: ForkServer, setup: Setup, max_runs: int, on_vacancy: Callable[["Guest"], None]
    ) -> None:
        self.max_runs = max_runs
        self.runs: dict[int, Placement] = {}
        self.peak_runs = 0
        self.alive = True
        self.stalled = False  # Its current task has run for longer than STALL_SECONDS.
        self.bloated = False  # It has used half of its memory limit, so it takes no new runs.
        self.started_at = self.used_at = monotonic()
        self._server = server
        self._limits = setup.limits
        # This is called when the process loses its last run, and when it ends.
        self._on_vacancy = on_vacancy
        self._confined = False
        self._meter: Meter | None = None
        self._admitted = self._orders = self._most_tasks = 0
        # For each run that awaits a reply, this is the number of events that were sent.
        self._asked: dict[int, int] = {}
        self._midway: set[int] = set()  # These runs took only a part of their last feed.
        # These say when the current backlog began, and how many feeds it has had.
        self._backlog_since, self._backlog_feeds = 0.0, 0
        self._was_quick = False  # This says whether it cleared its last backlog quickly.
        self._hog = 0  # This is the number of the last run that stalled the process.

        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_error:
            on_error.enter_context(ours)
            with _anonymous_file() as page:
                page.truncate(wire.Progress.BYTES)
                self._progress = wire.Progress(page.fileno())
                self._id = server.fork(self, theirs.fileno(), page.fileno())
            on_error.pop_all()
        # A guest holds two copies of a frame while it sends one, so no honest frame is larger.
        frame_bytes = self._limits.guest_memory_bytes // 2
        self._pipe = Pipe(ours, frame_bytes, self._take_frame, self._on_violation, self._kill)
        self._pipe.send(setup)
        self._pipe.end_frame()

    @property
    def backlog(self) -> int:
        return len(self._asked)

    @property
    def keeps_up(self) -> bool:
        return self._was_quick and monotonic() - self._backlog_since < QUICK_BACKLOG_SECONDS

    @property
    def busy(self) -> bool:
        return bool(self._asked) or self._progress.cells[ORDERS_DONE] != self._orders

    @property
    def resting(self) -> bool:
        """Whether the process could end now without losing a feed or a replay that is under way."""
        return not self._asked and not self._midway

    @property
    def grown_bytes(self) -> int:
        return 0 if self._meter is None else self._meter.grown_bytes

    @property
    def has_hog(self) -> bool:
        return self._hog in self.runs

    def admit(self, run: Placement) -> None:
        self._admitted += 1
        run.guest, run.number = self, self._admitted
        self.runs[run.number] = run
        self.peak_runs = max(self.peak_runs, len(self.runs))

    def feed(self, run: Placement, feed: Feed, alone: bool = False) -> None:
        """Send a feed. If it is `alone`, skip batching and poll briefly for the reply."""
        run.offered = len(feed.events)
        if run.offered > 1:
            feed = leading_part(feed)
        self._orders += 1
        self._most_tasks += len(feed.events)
        if not self._asked:
            self._backlog_since, self._backlog_feeds = monotonic(), 0
        self._backlog_feeds += 1
        self._asked[run.number] = len(feed.events)
        if not (alone and self._confined):
            self._pipe.send(Order(run.number, feed))
            return
        self._pipe.send_now(Order(run.number, feed))
        self._progress.cells[wire.LONE_ORDER] = self._orders
        self._pipe.spin_for_reply()

    def release(self, run: Placement) -> None:
        self._pipe.send(Order(run.number, None))
        self._orders += 1
        self._forget(run)

    def stop(self, error: SandboxError | None = None) -> None:
        """End the process, and evict its runs or fail them with `error`."""
        if not self.alive:
            return
        self.alive = False
        self._kill()
        self._pipe.close()
        self._progress.close()
        for run in self.runs.values():
            run.guest = None
            run.fail(error or Evicted())
        self.runs.clear()
        self._on_vacancy(self)

    def enforce_limits(self) -> None:
        """Measure the process, and end it if its current task is over a limit."""
        meter, limits = self._meter, self._limits
        if meter is None:
            return
        doing = self._doing
        # A hostile guest could keep raising its count of tasks to reset its CPU clock, so the count
        # is capped at the work that we have given it.
        tasks = min(self._progress.cells[TASKS], self._most_tasks + self._admitted)
        meter.read(tasks, self._pipe.bytes_moved, with_memory=self._confined)
        self.stalled = meter.task_seconds > STALL_SECONDS and doing != wire.NOTHING
        if self.stalled:
            self._hog = doing
        self.bloated = meter.grown_bytes > limits.guest_memory_bytes // 2
        if not self._confined:
            if meter.task_seconds > START_SECONDS:
                self.stop(cannot_start(f"it was still loading after {START_SECONDS:g} s"))
        elif meter.task_seconds > limits.guest_cpu_seconds:
            self._die("cpu", doing)
        elif sys.platform != "linux" and meter.grown_bytes > limits.guest_memory_bytes:
            # On Linux the kernel enforces this, as a limit on address space.
            self._die("memory", doing)
        elif self.stalled and not self.runs:
            self.stop()

    def evict_the_delayed(self) -> None:
        """Evict the runs whose feeds are queued behind a stalled task.

        The others keep their state.
        """
        delayed = [self.runs[n] for n in self._asked if n != self._hog and n in self.runs]
        if delayed:
            self._progress.cells[SKIP_THROUGH] = self._orders
        for run in delayed:
            run.share_less(self.max_runs)
            run.fail(Evicted())
            self.release(run)

    def forked(self, pid: int) -> None:
        self._meter = Meter(pid)

    def exited(self, code: int) -> None:
        # The replies that it wrote before it died are still good.
        while self._pipe.read():
            pass
        if not self.alive:
            return
        how = self._progress.exit_reason() or describe_exit(code)
        if code == -signal.SIGKILL and self._doing == wire.NOTHING:
            self.stop()  # It was killed from outside while no run was at work, so none is to blame.
        elif not self._confined:
            self.stop(cannot_start(how))
        else:
            self._die("memory" if code == wire.EXIT_OUT_OF_MEMORY else "crash", self._doing, how)

    def lost(self, error: SandboxError | None) -> None:
        self.stop(error)

    @property
    def _doing(self) -> int:
        return self._progress.cells[DOING]

    def _kill(self) -> None:
        self._server.kill(self._id)

    def _take_frame(self, frame: bytearray) -> None:
        try:
            if not self._confined:
                if _decode_version(frame) != (HOST_API_VERSION,):
                    raise Violation("another version of the host API")
                self._confined = True
                return
            replies = _decode_replies(frame)
        except (DecodeError, UnicodeError, RecursionError):
            raise Violation("a malformed frame") from None
        self.used_at = monotonic()
        self.stalled = False
        for reply in replies:
            if self.alive:
                self._take_reply(reply.run, reply.reaction)
        if not self._asked:
            took = self.used_at - self._backlog_since
            self._was_quick = took < self._backlog_feeds * QUICK_FEED_SECONDS

    def _take_reply(self, number: int, reaction: Reaction) -> None:
        sent = self._asked.pop(number, None)
        if sent is None:
            raise Violation("a reply that nobody asked for")
        run = self.runs.get(number)
        if run is None:
            return
        if reaction.taken == 0 and self.max_runs > 1:
            self._evict_dropped(run)
            return
        if not 0 < reaction.taken <= sent:
            raise Violation("a wrong count of events")
        answer, run.answer = run.answer, None
        if answer and not answer.done():
            answer.set_result(reaction)
        if wire.ends_run(reaction.commands):
            self._forget(run)
        elif reaction.taken < run.offered:
            self._midway.add(number)
        else:
            self._midway.discard(number)

    def _evict_dropped(self, run: Placement) -> None:
        """Evict a run whose state the engine has lost. If that recurs, give it fewer neighbours."""
        if run.was_dropped:
            run.share_less(self.max_runs)
        run.was_dropped = True
        run.fail(Evicted())
        self._forget(run)

    def _forget(self, run: Placement) -> None:
        run.guest = None
        del self.runs[run.number]
        self._midway.discard(run.number)
        if not self.runs:
            if self.max_runs == 1 or self.bloated:
                self.stop()
            else:
                self.used_at = monotonic()
                self._on_vacancy(self)

    def _on_violation(self, violation: Violation) -> None:
        if self._confined:
            self._die("crash", self._doing, f"it sent {violation}")
        else:
            self.stop(cannot_start(f"it sent {violation}"))

    def _die(self, cause: Cause, doing: int, how: str = "") -> None:
        """End the process, failing the runs that are certainly at fault and evicting the others.

        CPU time is charged to the run that was at work. Exhausted memory or a crash may be the
        fault of another run in the process, so these fail only a run that is alone.
        """
        at_work = self.runs.get(doing)
        for run in self.runs.values():
            if self.max_runs == 1 or (run is at_work and cause == "cpu"):
                run.fail(Exhausted(self._failure(cause, how)))
            elif run is at_work:
                run.sharing_limit = 1
            elif cause == "memory":
                run.share_less(len(self.runs))
            elif run.answer and at_work is None:
                run.share_less(self.max_runs)
        self.stop()

    def _failure(self, cause: Cause, how: str) -> Failure:
        if cause == "crash":
            return Failure("Error", "GuestCrashed", f"the program crashed its process ({how})")
        limits = self._limits
        message = (
            f"the program computed past the limit guest_cpu_seconds ({limits.guest_cpu_seconds:g})"
            " between two operations"
            if cause == "cpu"
            else f"the program grew past the limit guest_memory_bytes"
            f" ({limits.guest_memory_bytes:,})"
        )
        return Failure("Error", "LimitExceeded", message)


def _anonymous_file() -> IO[bytes]:
    # It is missing on macOS, and in builds of Python for old C libraries, such as conda's.
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("ripresa-progress"), "r+b", buffering=0)
    return tempfile.TemporaryFile()
