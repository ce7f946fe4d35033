"""A run's turn: take the messages, move the program on, and say what is next."""

from collections.abc import Sequence

from ripresa.core.machine import REOFFER_SECONDS, Turn
from ripresa.core.run import (
    births,
    calls,
    gates,
    peers,
    repair,
    replay,
    steps,
    stopping,
    summary,
    waits,
)
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.program import Program, guest_for
from ripresa.core.run.state import APPROVAL, RunState
from ripresa.protocol import journal, messages, values
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.instances import Head, name_of
from ripresa.protocol.journal import Entry, Record
from ripresa.protocol.messages import Letter, Message, Start

_INTERRUPTED = Failure(
    "Error", "Interrupted", "the process stopped, and a transient run does not resume"
)


class Run:
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        self._id = name_of(key)
        self._state: RunState | None = None
        self._program = Program(None)
        self._just_loaded = bool(log)
        self._admitted = False
        self.head: Head | None = None
        self.wake_at: float | None = None
        self.busy = False
        self.durable = True
        if log:
            self._load(log)

    async def take(self, turn: Turn, mail: Sequence[Message]) -> None:
        drives = turn.host.drives
        if self._state is None:
            mail = await self._create(turn, mail)
            if self._state is None:
                return
            drives = drives and isinstance(mail[0], Start) and mail[0].eager
        turn.now = max(turn.now, self._state.at)
        ledger = Ledger(self._state, turn)
        if self._state.timers and not (self._state.events or ledger.stopped):
            waits.fire_timers(ledger)
        for message in mail:
            if not self._receive(ledger, message):
                await self._receive_request(ledger, message)
        if self._just_loaded:
            self._just_loaded = False
            calls.recover(ledger)
        if ledger.state.stragglers.work or ledger.state.ending:
            stopping.review(ledger)
        if (ledger.state.transient or ledger.state.cleanup) and not ledger.stopped:
            _enforce_deadlines(ledger)
        # A run queues in its first commit, so runs are admitted in the order of their starts.
        if not (ledger.stopped or self._admitted):
            self._admitted = not await gates.waits_for_admission(ledger)
        if not ledger.stopped and self._admitted and drives:
            await self._drive(ledger)
        self._conclude(ledger)

    def peers(self) -> list[str]:
        state = self._state
        if state is None:
            return []
        found = [*state.children, *state.queues[-1:]]
        found += [work.child for work in state.stragglers.work.values() if work.child]
        for step in state.pending.values():
            if step.launch is not None and step.request.op not in ("signal", "cancel"):
                found.append(step.launch.peer)
            elif step.gate is not None and step.gate != APPROVAL:
                found.append(step.gate)
        return found

    def _load(self, log: Sequence[Entry]) -> RunState:
        loaded = replay.load(self._id, log)
        assert loaded is not None
        self._state, self._program, self._admitted = loaded[0], Program(loaded[1]), False
        return self._state

    async def _create(self, turn: Turn, mail: Sequence[Message]) -> Sequence[Message]:
        """Give the messages from the first `Start` that succeeds, and refuse those before it."""
        for index, message in enumerate(mail):
            if isinstance(message, Start):
                try:
                    started = await births.first_record(turn, message)
                except Refused as error:
                    refused = message.watcher or message.reply_to
                    turn.refuse(refused, str(error), type(error).__name__)
                    continue
                turn.records.append(started)
                self._state = RunState(self._id, started, turn.now)
                return mail[index:]
            if isinstance(message, Letter):
                turn.refuse(message.reply_to, f"there is no run {self._id}", "NotFound")
        return ()

    def _receive(self, ledger: Ledger, message: Message) -> bool:
        """Whether that dealt with it. The others may need the guest, or the whole journal."""
        match message:
            case messages.Finished():
                calls.finish(ledger, message)
            case Letter() if message.within and message.within != ledger.state.family:
                ledger.turn.refuse(message.reply_to, f"there is no run {self._id}", "NotFound")
            case messages.Reply() if message.token in ledger.state.stragglers.work:
                ledger.stop_waiting_for(ledger.state.stragglers.work[message.token])
            case messages.Reply():
                if step := gates.hear(ledger, message):
                    peers.hear(ledger, step, message)
            case messages.Signal():
                waits.receive_signal(ledger, message, message.reply_to)
            case messages.Progress():
                calls.note_progress(ledger, message)
            case messages.TakeStep():
                steps.begin_for_machine(ledger, message)
            case messages.Answer():
                waits.receive_answer(ledger, message)
            case messages.Watch():
                _watch(ledger, message.reply_to)
            case messages.Unwatch():
                if ledger.state.ended is None and message.watcher in ledger.state.watchers:
                    ledger.record(journal.Unwatched(message.watcher))
            case messages.CancelRun():
                _cancel(ledger, message)
            case messages.Visit():
                ledger.turn.reply(message.reply_to)
            case _:
                return False
        return True

    async def _receive_request(self, ledger: Ledger, message: Message) -> None:
        assert isinstance(message, Letter)
        try:
            match message:
                case Start():
                    await self._attach(ledger, message)
                    return
                case messages.RetryRun():
                    await repair.require_no_caller(ledger.state, ledger.turn.host)
                    await self._retry(ledger, message.dry_run)
                case messages.Upgrade():
                    await self._upgrade(ledger, message)
                case _:
                    raise Refused(f"a run does not take {type(message).__name__}")
            ledger.turn.reply(message.reply_to)
        except Refused as error:
            watcher = message.watcher if isinstance(message, Start) else None
            ledger.turn.refuse(watcher or message.reply_to, str(error))

    async def _attach(self, ledger: Ledger, start: Start) -> None:
        if reason := births.clash(ledger.state, start):
            raise Refused(reason)
        ended = ledger.state.ended
        if start.watcher is not None:
            # A parent starts the same child again only when it is itself retried.
            if ended is not None and ended.status == "failed":
                await self._retry(ledger)
            elif ended is not None and ledger.state.tree:
                # The parent has taken a place in the tree for it again, which no end will free.
                ledger.turn.ask(ledger.state.tree, messages.Release(ledger.state.birth))
            _watch(ledger, start.watcher)
        if start.signal is not None:
            waits.receive_signal(ledger, start.signal, start.reply_to)
        elif start.reply_to is not None:
            ledger.turn.reply(start.reply_to, values.encode(self._id))

    async def _retry(self, ledger: Ledger, dry_run: bool = False) -> None:
        state, turn = ledger.state, ledger.turn
        record: Record
        if state.halted is not None:
            record = journal.Resumed()
        elif state.ended is None or state.ended.status != "failed":
            status = state.ended.status if state.ended else "not finished"
            raise Refused(f"run {self._id} is {status}; only a failed or halted run can be retried")
        elif state.transient:
            raise Refused(f"run {self._id} is transient; to retry it, start a new run")
        else:
            guest, _ = await guest_for(state, turn.host, state.source)
            record = await repair.plan_retry(state, await self._log(turn), guest)
        if dry_run:
            return
        if state.ended is not None:
            ledger.stop_waiting()  # a later release could take away what the retry has acquired
        await self._reload(ledger, record)
        if state.tree and state.ended is not None:
            turn.ask(state.tree, messages.Join(state.birth, {}))

    async def _upgrade(self, ledger: Ledger, upgrade: messages.Upgrade) -> None:
        state, turn, source = ledger.state, ledger.turn, upgrade.source
        if state.ended is not None and state.ended.status != "failed":
            raise Refused(f"run {self._id} has finished ({state.ended.status})")
        if state.transient or state.started.first_phase:
            raise Refused(
                f"run {self._id} is not recovered by replay, so it has nothing to upgrade"
            )
        if source == state.source:
            return
        if any(policy not in state.started.policies for policy in upgrade.policies):
            raise Refused(f"that version was published under a policy that run {self._id} is not")
        await births.check_source(turn, source, ledger.policies)
        guest, _ = await guest_for(state, turn.host, source)
        outcome = await repair.plan_upgrade(state, await self._log(turn), guest)
        # The trial took the place of the run's own guest, so it reloads whatever the outcome.
        if isinstance(outcome, Failure):
            await self._reload(ledger)
            raise Refused(f"run {self._id} does not fit the new source: {outcome}")
        # The steps that stay as they were still count as meant for the earlier interfaces.
        interfaces = tuple(sorted({*state.interfaces, upgrade.interface} - {""}))
        await self._reload(ledger, journal.Upgraded(source, interfaces, outcome))

    async def _log(self, turn: Turn) -> list[Entry]:
        return repair.with_records(await turn.host.journal(), turn.now, *turn.records)

    async def _reload(self, ledger: Ledger, *records: Record) -> None:
        """Repair changes how earlier records read, so it is not applied but folded again."""
        if ledger.state.ended is None:
            _note_backlog(ledger)
        ledger.turn.records += records
        ledger.state = self._load(await self._log(ledger.turn))

    async def _drive(self, ledger: Ledger) -> None:
        state, turn = ledger.state, ledger.turn
        if not (state.events or summary.has_work(state, turn.host)):
            return
        if summary.too_large(state, turn.host):
            return
        if opening := await self._program.advance(ledger):
            turn.records, turn.restart = opening, True
            successor = RunState.fold(self._id, [(turn.now, record) for record in opening])
            assert successor is not None
            ledger.state = self._state = successor
            self._program = Program(None)

    def _conclude(self, ledger: Ledger) -> None:
        state, turn, host = ledger.state, ledger.turn, ledger.turn.host
        if state.transient and host.stopping:
            if not (ledger.stopped or state.running or state.events):
                ledger.end("failed", error=_INTERRUPTED)
        elif state.halted is not None:
            ledger.return_unused_permits()
        if state.ended is None:
            _note_backlog(ledger)
        self.head = head = summary.summarize(state, host)
        self.durable = not state.transient or state.ended is not None
        self.busy = bool(state.running) or head.status == "running" or not self.durable
        if ledger.stopped:
            self.wake_at = None
        elif not state.queued and summary.too_large(state, host):
            self.wake_at = turn.now + REOFFER_SECONDS
        elif not state.queued and (head.status == "pending" or _can_go_on(state)):
            self.wake_at = turn.now
        elif self.busy and self.durable and not state.cleanup:
            self.wake_at = state.timers.next_due()
        else:
            moments = [state.timers.next_due(), state.cleanup and state.cleanup[0]]
            if state.transient:
                moments.append(state.created_at + host.limits.transient_seconds)
            if (state.ready or state.misfits) and not self.busy:
                moments.append(turn.now + REOFFER_SECONDS)
            self.wake_at = min([moment for moment in moments if moment is not None], default=None)
        if state.stragglers.work:
            # Only the process that an attempt executes in can tell when it has stopped.
            self.busy |= state.stragglers.has_attempts()
            deadline = min(work.deadline for work in state.stragglers.work.values())
            self.wake_at = min(self.wake_at or deadline, deadline)


def _can_go_on(state: RunState) -> bool:
    """Whether the turn stopped short, of work that needs neither a message nor room."""
    return bool(state.events or "" in state.ready or state.mailbox.next_delivery())


def _note_backlog(ledger: Ledger) -> None:
    if len(ledger.state.events) != ledger.state.backlog:
        ledger.record(journal.Backlog(len(ledger.state.events)))


def _watch(ledger: Ledger, watcher: messages.Address | None) -> None:
    if ledger.state.ended is not None:
        ledger.tell_outcome(watcher)
    elif watcher is not None:
        ledger.record(journal.Watched(watcher))


def _cancel(ledger: Ledger, cancel: messages.CancelRun) -> None:
    state = ledger.state
    if state.ended is None and cancel.birth in ("", state.birth):
        if not state.cancelling:
            ledger.record(journal.CancelRequested())
        if cancel.force or state.queued or not state.requested:
            ledger.end("cancelled", force=cancel.force)
    elif cancel.force and cancel.birth in ("", state.birth):
        ledger.stop_waiting()
    ledger.turn.reply(cancel.reply_to)


def _enforce_deadlines(ledger: Ledger) -> None:
    state, host, now = ledger.state, ledger.turn.host, ledger.turn.now
    if state.transient and host.adopted:
        ledger.end("failed", error=_INTERRUPTED)
    elif state.transient and now >= state.created_at + host.limits.transient_seconds:
        ledger.exceed("transient_seconds", "the run took too long")
    elif state.cleanup is not None and now >= state.cleanup[0]:
        ledger.exceed("cleanup_seconds", "clean-up took too long")
