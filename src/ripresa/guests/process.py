"""The host's side of one guest process: its runs, its limits, and who is to blame when it dies."""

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
from ripresa.guests.forkserver import ForkServer, cannot_start
from ripresa.guests.launch import describe_exit
from ripresa.guests.meter import Meter
from ripresa.guests.pipe import Breach, Pipe
from ripresa.guests.wire import DOING, ORDERS_DONE, SKIP_THROUGH, TASKS, Order, Reply, Setup
from ripresa.protocol.errors import Failure, SandboxError
from ripresa.protocol.hostapi import HOST_API_VERSION, Begin, Completion, Feed, Reaction

# A task that has run this long holds up the other runs of its process.
STALL_SECONDS = 0.07
# A guest that answers a feed in this time is as quick as the host, so a second one would only take
# the host's core. It is trusted with one backlog for as long as the second figure.
QUICK_FEED_SECONDS = 0.00015
QUICK_BACKLOG_SECONDS = 0.03
# Loading an engine runs no program code, so a tight `guest_cpu_seconds` does not apply to it.
START_SECONDS = 30.0
# The guest may stop early and the rest be sent again, so a long replay goes in pieces.
FEED_EVENTS = 2048

Cause = Literal["cpu", "memory", "crash"]

_decode_version = Decoder(tuple[int]).decode
_decode_replies = Decoder(list[Reply]).decode


class Placement:
    """A run's place in a guest, and what earlier places have shown about it."""

    def __init__(self, company: int) -> None:
        self.company = company  # the most runs in a process that it may join; 1 means alone
        self.guest: Guest | None = None
        self.number = 0  # its name in that guest
        self.answer: Future[Reaction] | None = None
        self.offered = 0  # events in the feed being answered
        self.was_dropped = False  # by the engine of some guest

    def fail(self, error: Exception) -> None:
        answer, self.answer = self.answer, None
        if answer and not answer.done():
            answer.set_exception(error)


class Guest:
    def __init__(
        self, server: ForkServer, setup: Setup, room: int, on_vacancy: Callable[["Guest"], None]
    ) -> None:
        self.room = room
        self.runs: dict[int, Placement] = {}
        self.most_runs = 0
        self.alive = True
        self.stalled = False
        self.bloated = False
        self.started_at = self.used_at = monotonic()
        self._server = server
        self._limits = setup.limits
        self._on_vacancy = on_vacancy  # called when it loses its last run, and when it ends
        self._confined = False
        self._meter: Meter | None = None
        self._admitted = self._orders = self._most_tasks = 0
        self._asked: dict[int, int] = {}  # by run: the number of events that await a reply
        self._midway: set[int] = set()  # runs that took only a part of their last feed
        self._backlog_since, self._backlog_feeds = 0.0, 0  # from when it last had none
        self._was_quick = False  # with its last backlog
        self._hog = 0  # the last run that stalled the process

        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_error:
            on_error.enter_context(ours)
            with _anonymous_file() as page:
                page.truncate(wire.Progress.BYTES)
                self._progress = wire.Progress(page.fileno())
                self._id = server.fork(self, theirs.fileno(), page.fileno())
            on_error.pop_all()
        frame_bytes = self._limits.guest_memory_bytes // 2  # a guest holds a frame twice to send it
        self._pipe = Pipe(ours, frame_bytes, self._take_frame, self._breached, self._kill)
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
        """No run would lose work that it has yet to see the end of, if the process went now."""
        return not self._asked and not self._midway

    @property
    def has_hog(self) -> bool:
        return self._hog in self.runs

    def admit(self, run: Placement) -> None:
        self._admitted += 1
        run.guest, run.number = self, self._admitted
        self.runs[run.number] = run
        self.most_runs = max(self.most_runs, len(self.runs))

    def feed(self, run: Placement, feed: Feed, alone: bool = False) -> None:
        run.offered = len(feed.events)
        if run.offered > 1:
            feed = _leading_part(feed)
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
        self._pipe.stay_for_reply()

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
        meter, limits = self._meter, self._limits
        if meter is None:
            return
        doing = self._doing
        # The guest's count is believed only as far as it was given work.
        tasks = min(self._progress.cells[TASKS], self._most_tasks + self._admitted)
        meter.look(tasks, self._pipe.bytes_moved, weigh=self._confined)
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
            self._die("memory", doing)  # only Linux enforces a limit on address space
        elif self.stalled and not self.runs:
            self.stop()

    def evict_the_delayed(self) -> None:
        """Send away the runs that wait behind a stalled task. Those at rest stay warm."""
        delayed = [self.runs[n] for n in self._asked if n != self._hog and n in self.runs]
        if delayed:
            self._progress.cells[SKIP_THROUGH] = self._orders
        for run in delayed:
            _thin_out(run, self.room)
            run.fail(Evicted())
            self.release(run)

    def forked(self, pid: int) -> None:
        self._meter = Meter(pid)

    def exited(self, code: int) -> None:
        while self._pipe.read():
            pass
        if not self.alive:
            return
        how = self._progress.last_words() or describe_exit(code)
        if code == -signal.SIGKILL and self._doing == wire.NOTHING:
            self.stop()  # killed from outside, and no run was at work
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
                    raise Breach("another version of the host API")
                self._confined = True
                return
            replies = _decode_replies(frame)
        except (DecodeError, UnicodeError, RecursionError):
            raise Breach("a malformed frame") from None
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
            raise Breach("a reply that nobody asked for")
        run = self.runs.get(number)
        if run is None:
            return
        if reaction.taken == 0 and self.room > 1:
            self._evict_dropped(run)
            return
        if not 0 < reaction.taken <= sent:
            raise Breach("a wrong count of events")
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
        if run.was_dropped:
            _thin_out(run, self.room)
        run.was_dropped = True
        run.fail(Evicted())
        self._forget(run)

    def _forget(self, run: Placement) -> None:
        run.guest = None
        del self.runs[run.number]
        self._midway.discard(run.number)
        if not self.runs:
            if self.room == 1 or self.bloated:
                self.stop()
            else:
                self.used_at = monotonic()
                self._on_vacancy(self)

    def _breached(self, breach: Breach) -> None:
        if self._confined:
            self._die("crash", self._doing, f"it sent {breach}")
        else:
            self.stop(cannot_start(f"it sent {breach}"))

    def _die(self, cause: Cause, doing: int, how: str = "") -> None:
        """CPU time is a run's own. Memory and crashes may be a neighbour's, until it is alone."""
        at_work = self.runs.get(doing)
        for run in self.runs.values():
            if self.room == 1 or (run is at_work and cause == "cpu"):
                run.fail(Exhausted(self._failure(cause, how)))
            elif run is at_work:
                run.company = 1
            elif cause == "memory":
                _thin_out(run, len(self.runs))
            elif run.answer and at_work is None:
                _thin_out(run, self.room)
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


def _thin_out(run: Placement, crowd: int) -> None:
    """Halve a run's company, so that no cycle of evictions can last: at worst it ends up alone."""
    run.company = max(1, crowd // 2)


def _leading_part(feed: Feed) -> Feed:
    """As much of a feed as a guest should hold at once."""
    events = feed.events[:FEED_EVENTS]
    size = 0
    for count, event in enumerate(events, 1):
        if type(event) is Completion:
            error = event.error
            size += len(error.message) + len(error.data) if error else len(event.value)
        elif type(event) is Begin:
            size += len(event.params) + sum(len(step.key) for step in event.old_steps)
        if size > wire.BATCH_BYTES:
            return Feed(events[:count], feed.quiet)
    return Feed(events, feed.quiet)


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # not on macOS, nor in builds for old C libraries, like conda's
        return open(os.memfd_create("ripresa-progress"), "r+b", buffering=0)
    return tempfile.TemporaryFile()
