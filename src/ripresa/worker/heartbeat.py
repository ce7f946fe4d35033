"""An attempt's signs of life: the chunks that it streams, and its heartbeats.

Every chunk goes to the run, which records it while its journal has room. A heartbeat only resets
the heartbeat timeout. The latest value of either kind is what the next attempt resumes from, so it
is sent to the run as a *sample*: now and then while the attempt runs, and once more if it fails.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ripresa.protocol.messages import Progress, Ticket
from ripresa.protocol.values import Json
from ripresa.worker.threads import Threads

# The time between two samples is this share of the attempt's age, within these bounds. So a crash
# loses little of the work, and the number of samples does not depend on the number of heartbeats.
_SHARE_OF_AGE = 0.1
_SHORTEST_SECONDS = 0.05
_LONGEST_SECONDS = 60.0
# A large value is sampled less often than that.
_CHARS_PER_SECOND = 4096
# A timer that fires this late shows that the loop was blocked, or the process paused.
_LATE_SECONDS = 0.1


class Heartbeat:
    """`beat` and `stream` may be called from any thread, and the rest only on the loop."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        threads: Threads,
        ticket: Ticket,
        deliver: Callable[[Progress], None],
    ) -> None:
        self._loop = loop
        self._threads = threads
        self._ticket = ticket
        self._deliver: Callable[[Progress], None] | None = deliver  # None once it has stopped.
        # Samples are timed by the loop's clock, which the simulator controls. Beats are not, since
        # they come from any thread, and that clock may stand still while the loop is busy.
        self._began_at = loop.time()
        self._beat_at = time.monotonic()
        self._latest: Progress | None = None  # What the attempt reported last.
        self._streamed: Progress | None = None  # The chunk that was delivered last.
        self._sampled: Progress | None = None  # What the last sample was made from.
        self._sample_at = 0.0  # The next sample is not sent before this time.
        self._wants_sample = False
        self._sent = 0  # How many chunks and samples have been delivered.
        self._sample_timer: asyncio.TimerHandle | None = None
        self._watchdog: asyncio.TimerHandle | None = None

    def beat(self, value: Json | None = None) -> None:
        self._beat_at = time.monotonic()
        if value is not None:
            self._latest = Progress(self._ticket, value, is_sample=True)
            if not self._wants_sample:
                self._wants_sample = True
                self._on_loop(self._plan_sample)

    def stream(self, value: Json) -> None:
        self._beat_at = time.monotonic()
        self._latest = chunk = Progress(self._ticket, value)
        self._on_loop(partial(self._deliver_chunk, chunk))

    def watch(
        self, timeout: float, time_out: Callable[[], None], excused: Callable[[], float]
    ) -> None:
        """Call `time_out` once there has been no sign of life for `timeout` seconds.

        `excused` gives the time for which other code has blocked the loop so far.
        """

        def check(due: float, may_excuse: bool, excused_before: float) -> None:
            now, lost = time.monotonic(), excused() - excused_before
            if now < self._beat_at + timeout:
                check_at(self._beat_at + timeout, True)
            elif may_excuse and now > due + _LATE_SECONDS:
                # The attempt may have had no chance to beat, through no fault of its own.
                check_at(now + timeout, False)
            elif lost > 0:
                check_at(now + min(lost, timeout), may_excuse)
            else:
                time_out()

        def check_at(due: float, may_excuse: bool) -> None:
            delay = due - time.monotonic()
            self._watchdog = self._loop.call_later(delay, check, due, may_excuse, excused())

        self.beat()
        check_at(self._beat_at + timeout, True)

    def stop(self, *, keep_latest: bool) -> None:
        """Call it before the attempt's end is reported, since the run ignores what comes after."""
        if keep_latest:
            self._send_sample()
        self._deliver = None
        for timer in (self._sample_timer, self._watchdog):
            if timer is not None:
                timer.cancel()

    def _on_loop(self, call: Callable[[], None]) -> None:
        if self._deliver is None:
            return
        if asyncio._get_running_loop() is self._loop:
            call()
        else:
            self._threads.hand_back(call)

    def _deliver_chunk(self, chunk: Progress) -> None:
        if self._deliver is not None:
            self._sent += 1
            self._deliver(replace(chunk, serial=self._sent))
            self._streamed, self._sampled = chunk, None
            # The run has most likely recorded the chunk, so a quick step needs no sample.
            self._sample_at = self._sample_at or self._loop.time() + _SHORTEST_SECONDS
            self._plan_sample()

    def _plan_sample(self) -> None:
        if self._deliver is None or self._sample_timer is not None:
            return
        delay = self._sample_at - self._loop.time()
        if delay > 0:
            self._sample_timer = self._loop.call_later(delay, self._on_sample_timer)
        else:
            self._send_sample()

    def _on_sample_timer(self) -> None:
        self._sample_timer = None
        self._send_sample()

    def _send_sample(self) -> None:
        # This is cleared before the value is read, so that a later heartbeat plans another sample.
        self._wants_sample = False
        latest = self._latest
        if self._deliver is None or latest is None or latest is self._sampled:
            return
        # A sample must not overtake its own chunk, which may still be on its way from a thread.
        if latest.is_sample or latest is self._streamed:
            self._sampled, now = latest, self._loop.time()
            pause = min((now - self._began_at) * _SHARE_OF_AGE, _LONGEST_SECONDS)
            pause = max(pause, _SHORTEST_SECONDS, len(latest.value) / _CHARS_PER_SECOND)
            self._sample_at = now + pause
            self._sent += 1
            self._deliver(replace(latest, is_sample=True, serial=self._sent))
