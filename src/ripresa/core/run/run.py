"""A run's turn: take the messages, run the program on, and dispatch what it asked for."""

from collections.abc import Sequence
from functools import partial

from ripresa.core.machine import Turn
from ripresa.core.run import calls, commands, steps, summary
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.replay import Replay, feed_some
from ripresa.core.run.state import RunState
from ripresa.protocol import values
from ripresa.protocol.errors import Failure
from ripresa.protocol.instances import Head, name_of
from ripresa.protocol.journal import Backlog, CancelDelivered, CancelRequested, Entry, Started
from ripresa.protocol.messages import (
    CancelRun,
    Finished,
    Letter,
    Message,
    Progress,
    Start,
    Visit,
)

# Exchanges with the guest in one turn, so that a program whose steps all end at once still commits.
_ROUNDS = 64
# How soon a run that needs a capability that its driver lacks is offered to the others.
_REOFFER_SECONDS = 10.0

_INTERRUPTED = Failure(
    "Error", "Interrupted", "the process stopped, and a transient run does not resume"
)


class Run:
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        self._id = name_of(key)
        self._state = RunState.fold(self._id, log)
        self._replay = None if self._state is None else Replay(self._state, log)
        self._misfit: Failure | None = None  # why the replay failed; the guest is then of no use
        self._just_loaded = self._state is not None
        self.head: Head | None = None
        self.wake_at: float | None = None
        self.busy = False
        self.durable = True

    async def take(self, turn: Turn, messages: Sequence[Message]) -> None:
        drives = turn.host.drives
        if self._state is None:
            start = self._create(turn, messages)
            if self._state is None or start is None:
                return
            drives = drives and start.eager
        state = self._state
        turn.now = max(turn.now, state.at)
        ledger = Ledger(state, turn)
        for message in messages:
            self._receive(ledger, message)
        if self._just_loaded:
            self._just_loaded = False
            calls.recover(ledger)
        if state.transient and not ledger.stopped:
            self._bound_transient(ledger)
        if drives and not ledger.stopped:
            await self._drive(ledger)
        idle = not (ledger.stopped or state.running or state.events)
        if state.transient and turn.host.stopping and idle:
            ledger.end("failed", error=_INTERRUPTED)
        if state.ended is None and len(state.events) != state.backlog:
            ledger.record(Backlog(len(state.events)))
        self._conclude(ledger)

    def _create(self, turn: Turn, messages: Sequence[Message]) -> Start | None:
        for start in messages:
            if isinstance(start, Start):
                started = Started(
                    start.source, start.workflow, start.params, start.profile, start.seed
                )
                turn.records.append(started)
                self._state = RunState(self._id, started, turn.now)
                return start
        for message in messages:
            if isinstance(message, Letter):
                turn.refuse(message.reply_to, f"there is no run {self._id}", "NotFound")
        return None

    def _receive(self, ledger: Ledger, message: Message) -> None:
        match message:
            case Finished():
                calls.finish(ledger, message)
            case Start():
                self._attach(ledger, message)
            case Progress():
                calls.note_progress(ledger, message)
            case CancelRun():
                self._cancel(ledger, message)
            case Visit():
                ledger.turn.reply(message.reply_to)

    def _attach(self, ledger: Ledger, start: Start) -> None:
        started = ledger.state.started
        if start.source != started.source:
            differs = "another program, or another version of it"
        elif start.profile != started.profile:
            differs = f"the {started.profile} profile"
        elif not values.equal(start.params, started.params):
            differs = "other params"
        else:
            ledger.turn.reply(start.reply_to)
            return
        ledger.turn.refuse(
            start.reply_to,
            f"run {self._id} exists, with {differs}; resume it, or choose another id",
        )

    def _cancel(self, ledger: Ledger, cancel: CancelRun) -> None:
        state = ledger.state
        if state.ended is None:
            if not state.cancelling:
                ledger.record(CancelRequested())
            if cancel.force or not state.requested:
                ledger.end("cancelled")
        ledger.turn.reply(cancel.reply_to)

    def _bound_transient(self, ledger: Ledger) -> None:
        state, host = ledger.state, ledger.turn.host
        if host.adopted:
            ledger.end("failed", error=_INTERRUPTED)
        elif ledger.turn.now >= state.created_at + host.limits.transient_seconds:
            ledger.exceed("transient_seconds", "the run took too long")

    async def _drive(self, ledger: Ledger) -> None:
        state, turn, host = ledger.state, ledger.turn, ledger.turn.host
        if state.cleanup is not None and turn.now >= state.cleanup[0]:
            ledger.exceed("cleanup_seconds", "clean-up took too long")
            return
        artifact = await host.artifact(state.started.source)
        guest = partial(host.feed, artifact, transient=state.transient)

        if self._replay is not None:
            replay, self._replay = self._replay, None
            fresh = await replay.run(guest)
            if isinstance(fresh, Failure):
                self._misfit = fresh
            else:
                commands.obey(ledger, artifact.manifest, fresh)
        if self._misfit is not None:
            ledger.halt(self._misfit)
            return

        while step := state.pop_due(turn.now):
            steps.fire(ledger, step)
        for _ in range(_ROUNDS):
            if ledger.stopped or not self._next_events(ledger):
                break
            said = await feed_some(guest, state.events, quiet=False)
            if isinstance(said, Failure):
                ledger.end("failed", error=said)
            else:
                commands.obey(ledger, artifact.manifest, said)

        if ledger.stopped or self._next_events(ledger):
            return
        if state.pending:
            calls.dispatch(ledger)
        else:
            ledger.fail("Deadlock", "the program waits, but for no operation, so it cannot go on")

    def _next_events(self, ledger: Ledger) -> bool:
        """Whether there is something to tell the program. A cancel waits for earlier results."""
        state = ledger.state
        if not state.events and state.cancelling and state.cleanup is None:
            deadline = ledger.turn.now + ledger.turn.host.limits.cleanup_seconds
            ledger.record(CancelDelivered(deadline))
        return bool(state.events)

    def _conclude(self, ledger: Ledger) -> None:
        state, turn, host = ledger.state, ledger.turn, ledger.turn.host
        self.head = head = summary.summarize(state, host)
        self.durable = not state.transient or ledger.stopped
        self.busy = bool(state.running) or head.status == "running" or not self.durable
        if ledger.stopped:
            self.wake_at = None
            return
        if state.events or head.status == "pending":
            self.wake_at = turn.now
            return
        wake_at = state.next_due()
        for bound in (
            state.cleanup and state.cleanup[0],
            state.transient and state.created_at + host.limits.transient_seconds,
            state.ready and not self.busy and turn.now + _REOFFER_SECONDS,
        ):
            if bound and (wake_at is None or bound < wake_at):
                wake_at = bound
        self.wake_at = wake_at
