"""A run's turn: take the messages, move the program on, and say what is next."""

from collections.abc import Sequence

from ripresa.core.run import (
    calls,
    generations,
    peers,
    prerequisites,
    repair,
    replay,
    starting,
    stopping,
    summary,
    waits,
)
from ripresa.core.run.context import TurnContext
from ripresa.core.run.program import Program, guest_for
from ripresa.core.run.state import APPROVAL, RunState
from ripresa.core.turn import REOFFER_SECONDS, Turn
from ripresa.protocol import journal, messages, values
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.instances import Head, name_of
from ripresa.protocol.journal import Entry, Record
from ripresa.protocol.messages import InboxMessage, Message, Start

_INTERRUPTED = Failure(
    "Error", "Interrupted", "the process stopped, and a transient run does not resume"
)


class RunInstance:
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
        context = TurnContext(self._state, turn)
        if self._state.timers and not (self._state.events or context.stopped):
            waits.fire_timers(context)
        for message in mail:
            if not self._receive(context, message):
                await self._receive_request(context, message)
        if self._just_loaded:
            self._just_loaded = False
            calls.recover(context)
        if context.state.stragglers.work or context.state.ending:
            stopping.review(context)
        if (context.state.transient or context.state.cleanup) and not context.stopped:
            _enforce_deadlines(context)
        # A run queues in its first commit, so runs are admitted in the order of their starts.
        if not (context.stopped or self._admitted):
            self._admitted = not await prerequisites.waits_for_admission(context)
        if not context.stopped and self._admitted and drives:
            await self._drive(context)
        self._conclude(context)

    def peers(self) -> list[str]:
        state = self._state
        if state is None:
            return []
        found = [*state.children, *state.queues[-1:]]
        found += [work.child for work in state.stragglers.work.values() if work.child]
        for step in state.pending.values():
            if step.launch is not None and step.request.op not in ("signal", "cancel"):
                found.append(step.launch.peer)
            elif step.prerequisite is not None and step.prerequisite != APPROVAL:
                found.append(step.prerequisite)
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
                    started = await generations.first_record(turn, message)
                except Refused as error:
                    refused = message.watcher or message.reply_to
                    turn.refuse(refused, str(error), type(error).__name__)
                    continue
                turn.records.append(started)
                self._state = RunState(self._id, started, turn.now)
                return mail[index:]
            if isinstance(message, InboxMessage):
                turn.refuse(message.reply_to, f"there is no run {self._id}", "NotFound")
        return ()

    def _receive(self, context: TurnContext, message: Message) -> bool:
        """Whether that dealt with it. The others may need the guest, or the whole journal."""
        match message:
            case messages.Finished():
                calls.finish(context, message)
            case InboxMessage() if message.within and message.within != context.state.family:
                context.turn.refuse(message.reply_to, f"there is no run {self._id}", "NotFound")
            case messages.Reply() if message.token in context.state.stragglers.work:
                context.stop_waiting_for(context.state.stragglers.work[message.token])
            case messages.Reply():
                if step := prerequisites.hear(context, message):
                    peers.hear(context, step, message)
            case messages.Signal():
                waits.receive_signal(context, message, message.reply_to)
            case messages.Progress():
                calls.note_progress(context, message)
            case messages.TakeStep():
                starting.begin_for_machine(context, message)
            case messages.Answer():
                waits.receive_answer(context, message)
            case messages.Watch():
                _watch(context, message.reply_to)
            case messages.Unwatch():
                if context.state.ended is None and message.watcher in context.state.watchers:
                    context.record(journal.Unwatched(message.watcher))
            case messages.CancelRun():
                _cancel(context, message)
            case messages.Visit():
                context.turn.reply(message.reply_to)
            case _:
                return False
        return True

    async def _receive_request(self, context: TurnContext, message: Message) -> None:
        assert isinstance(message, InboxMessage)
        try:
            match message:
                case Start():
                    await self._attach(context, message)
                    return
                case messages.RetryRun():
                    repair.require_unchanged(context.state, message.updated_at)
                    await repair.require_no_caller(context.state, context.turn.host)
                    await self._retry(context, message.dry_run)
                case messages.Upgrade():
                    await self._upgrade(context, message)
                case _:
                    raise Refused(f"a run does not take {type(message).__name__}")
            context.turn.reply(message.reply_to)
        except Refused as error:
            watcher = message.watcher if isinstance(message, Start) else None
            context.turn.refuse(watcher or message.reply_to, str(error))

    async def _attach(self, context: TurnContext, start: Start) -> None:
        if reason := generations.clash(context.state, start):
            raise Refused(reason)
        ended = context.state.ended
        if start.watcher is not None:
            # A parent starts the same child again only when it is itself retried.
            if ended is not None and ended.status == "failed":
                await self._retry(context)
            elif ended is not None and context.state.tree:
                # The parent has taken a place in the tree for it again, which no end will free.
                context.turn.ask(context.state.tree, messages.Release(context.state.incarnation))
            _watch(context, start.watcher)
        if start.signal is not None:
            waits.receive_signal(context, start.signal, start.reply_to)
        elif start.reply_to is not None:
            context.turn.reply(start.reply_to, values.encode(self._id))

    async def _retry(self, context: TurnContext, dry_run: bool = False) -> None:
        state, turn = context.state, context.turn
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
            context.stop_waiting()  # a later release could take away what the retry has acquired
        await self._reload(context, record)
        if state.tree and state.ended is not None:
            turn.ask(state.tree, messages.Join(state.incarnation, {}))

    async def _upgrade(self, context: TurnContext, upgrade: messages.Upgrade) -> None:
        state, turn, source = context.state, context.turn, upgrade.source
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
        await generations.check_source(turn, source, context.policies)
        guest, _ = await guest_for(state, turn.host, source)
        outcome = await repair.plan_upgrade(state, await self._log(turn), guest)
        # The trial took the place of the run's own guest, so it reloads whatever the outcome.
        if isinstance(outcome, Failure):
            await self._reload(context)
            raise Refused(f"run {self._id} does not fit the new source: {outcome}")
        # The steps that stay as they were still count as meant for the earlier interfaces.
        interfaces = tuple(sorted({*state.interfaces, upgrade.interface} - {""}))
        await self._reload(context, journal.Upgraded(source, interfaces, outcome))

    async def _log(self, turn: Turn) -> list[Entry]:
        return repair.with_records(await turn.host.journal(), turn.now, *turn.records)

    async def _reload(self, context: TurnContext, *records: Record) -> None:
        """Repair changes how earlier records read, so it is not applied but folded again."""
        if context.state.ended is None:
            _note_backlog(context)
        context.turn.records += records
        context.state = self._load(await self._log(context.turn))

    async def _drive(self, context: TurnContext) -> None:
        state, turn = context.state, context.turn
        if not (state.events or summary.has_work(state, turn.host)):
            return
        if summary.too_large(state, turn.host):
            return
        if opening := await self._program.advance(context):
            turn.records, turn.restart = opening, True
            successor = RunState.fold(self._id, [(turn.now, record) for record in opening])
            assert successor is not None
            context.state = self._state = successor
            self._program = Program(None)

    def _conclude(self, context: TurnContext) -> None:
        state, turn, host = context.state, context.turn, context.turn.host
        if state.transient and host.stopping:
            if not (context.stopped or state.running or state.events):
                context.end("failed", error=_INTERRUPTED)
        elif state.halted is not None:
            context.return_unused_permits()
        if state.ended is None:
            _note_backlog(context)
        self.head = head = summary.summarize(state, host)
        self.durable = not state.transient or state.ended is not None
        self.busy = bool(state.running) or head.status == "running" or not self.durable
        if context.stopped:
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


def _note_backlog(context: TurnContext) -> None:
    if len(context.state.events) != context.state.backlog:
        context.record(journal.Backlog(len(context.state.events)))


def _watch(context: TurnContext, watcher: messages.Address | None) -> None:
    if context.state.ended is not None:
        context.tell_outcome(watcher)
    elif watcher is not None:
        context.record(journal.Watched(watcher))


def _cancel(context: TurnContext, cancel: messages.CancelRun) -> None:
    state = context.state
    if state.ended is None and cancel.incarnation in ("", state.incarnation):
        if not state.cancelling:
            context.record(journal.CancelRequested())
        if cancel.force or state.queued or not state.requested:
            context.end("cancelled", force=cancel.force)
    elif cancel.force and cancel.incarnation in ("", state.incarnation):
        context.stop_waiting()
    context.turn.reply(cancel.reply_to)


def _enforce_deadlines(context: TurnContext) -> None:
    state, host, now = context.state, context.turn.host, context.turn.now
    if state.transient and host.adopted:
        context.end("failed", error=_INTERRUPTED)
    elif state.transient and now >= state.created_at + host.limits.transient_seconds:
        context.exceed("transient_seconds", "the run took too long")
    elif state.cleanup is not None and now >= state.cleanup[0]:
        context.exceed("cleanup_seconds", "clean-up took too long")
