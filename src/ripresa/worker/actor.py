"""One instance in this worker: it takes turns, one at a time, and releases what they commit."""

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ripresa.core.kinds import load_instance
from ripresa.core.turn import Instance, Turn
from ripresa.guests.errors import Evicted
from ripresa.protocol.errors import RipresaError, Unreachable
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry, encode_entry
from ripresa.protocol.messages import (
    Finished,
    InboxMessage,
    Message,
    Reply,
    StoredMessage,
    decode_message,
    encode_message,
)
from ripresa.store.contract import ABSENT, LEASE_SECONDS, Commit, first_version
from ripresa.worker import logs
from ripresa.worker.host import ActorHost, Overtaken

if TYPE_CHECKING:
    from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

# An idle instance stays in memory this long, so that a quick reply or timer costs no replay.
LINGER_SECONDS = 1.0
# A transient run's journal is written this far behind it.
_WRITE_BEHIND_SECONDS = 0.02
_TURN_CHARS = 64 << 20
_FAILURES_BEFORE_TELLING = 6
_LONGEST_PAUSE_SECONDS = 10.0
# An intent this old may have outlived the lease, and another worker may have counted it as cut off.
_STALE_INTENT_SECONDS = LEASE_SECONDS * 2 / 3


class Actor:
    def __init__(self, worker: "Worker", key: str, *, new: bool = False) -> None:
        """`new` spares a read when the instance most likely does not exist."""
        self.key = key
        self._worker = worker
        self._host = ActorHost(worker, self)
        self._instance: Instance | None = load_instance(key, ()) if new else None
        self._witness = worker.witness(key, ()) if new else None
        self.version = ABSENT
        self._mailbox: list[Message] = []
        self._unsaved: list[Entry] = []
        self._has_mail = False
        self._wants_turn = False
        self._failures = 0
        self._timer: asyncio.TimerHandle | None = None
        self._retired = False
        self.task: asyncio.Task[None] | None = None
        self._bell: asyncio.Future[None] | None = None
        self.is_working = False  # taking a turn, or about to
        self.held = False  # the store names this worker as its owner

    @property
    def is_quiet(self) -> bool:
        """Whether stopping now would lose nothing. One that cannot load may never get further."""
        return not self.is_working or (self._failures > 1 and not self._host.reporting)

    @property
    def wake_at(self) -> float | None:
        return None if self._instance is None else self._instance.wake_at

    def deliver(self, message: Message) -> None:
        self._mailbox.append(message)
        self.poke()

    def check_inbox(self) -> None:
        self._has_mail = True
        self.poke()

    def poke(self) -> None:
        if self._retired:
            self._worker.executor.forgo(self)
            return
        self._wants_turn = True
        if self.is_working:
            return
        self.is_working = True
        self._worker.working += 1
        if self._timer is not None:
            self._set_timer(None)
        if not self.held:
            self._worker.woke(self)
        if self.task is None:
            self.task = self._worker.spawn(self._work())
        else:
            self._ring()

    def retire(self) -> None:
        """Leave memory. Whatever the instance still needs is in the store."""
        self._retired = True
        self._ring()
        self._instance = None
        self._set_timer(None)
        self._host.close()
        self._worker.executor.forgo(self)
        self._worker.retired(self)

    async def _work(self) -> None:
        try:
            while not self._retired:
                self._wants_turn = False
                await self._try_turn()
                if self._wants_turn:
                    await asyncio.sleep(0)  # a lone turn may not have let anything else run
                    continue
                self._stop_working()
                if not self._retired:
                    self._rest()
                if not (self._retired or self.is_working):  # resting can lead to a poke
                    self._bell = self._worker.loop.create_future()
                    await self._bell
        finally:
            self._stop_working()
            self.task = self._bell = None
            if self._retired:
                del self._host  # it refers back to this actor, and would wait for the collector

    def _stop_working(self) -> None:
        self._worker.working -= self.is_working
        self.is_working = False

    def _ring(self) -> None:
        bell, self._bell = self._bell, None
        if bell is not None and not bell.done():
            bell.set_result(None)

    async def _try_turn(self) -> None:
        """Take a turn. Unless it is confirmed, forget it and start again from the store."""
        turn = Turn(self._worker.clock(), self._host)
        mail = self._take_mail()
        trouble = None
        try:
            if await self._turn(turn, mail):
                self._failures = 0
                return
        except (Evicted, Overtaken):
            pass
        except Exception as error:
            trouble = error
        self._instance, self._has_mail, self._wants_turn = None, True, True
        for effect in turn.effects:
            self._worker.executor.release(effect)
        self._mailbox[:0] = mail if trouble is None else self._refuse_clients(turn, mail, trouble)
        if trouble is not None:
            self._worker.scopes.may_need(self.key, turn.needs)
            await self._pause_after(trouble)

    async def _turn(self, turn: Turn, mail: list[Message]) -> bool:
        worker = self._worker
        instance = self._instance or await self._load()
        if instance is None:
            await self._hand_over(mail)
            return True
        ids, stored = await self._read_inbox() if self._has_mail else ((), [])
        turn.now = worker.clock()  # however long the reads took, no message is from the future
        written = turn.records  # a restart puts another list in its place
        await instance.take(turn, stored + mail if stored else mail)
        worker.executor.forgo(self)

        entry = Entry(JOURNAL_FORMAT, turn.now, turn.records)
        entries = [*self._unsaved, entry] if turn.records else self._unsaved
        version, stale_at = self.version, worker.clock() + _STALE_INTENT_SECONDS
        if self._may_defer(instance, turn, entries) and not ids:
            self._unsaved = entries
        elif await self._commit(instance, turn, entries, ids):
            self._unsaved = []
        else:
            return False
        if self._witness is not None:
            records = written if written is turn.records else written + turn.records
            await self._witness.saw(turn.now, records, committed=self.version != version)
        self._release(instance, turn, mail, stale_at)
        return True

    def _may_defer(self, instance: Instance, turn: Turn, entries: list[Entry]) -> bool:
        if instance.durable or turn.sends or self.version == ABSENT:
            return False
        return not entries or turn.now < entries[0].at + _WRITE_BEHIND_SECONDS

    async def _commit(
        self, instance: Instance, turn: Turn, entries: list[Entry], consumed: Sequence[int]
    ) -> bool:
        worker, head, wake_at = self._worker, instance.head, instance.wake_at
        due_soon = wake_at is not None and wake_at < turn.now + LINGER_SECONDS
        hold = instance.busy or (due_soon and self._host.drives and not worker.stopping)
        version = self.version + 1 if self.version != ABSENT else first_version(turn.now)
        own = worker.clients.key
        commit = Commit(
            self.key,
            self.version,
            version,
            head,
            list(map(encode_entry, entries)),
            consumed,
            [(to, encode_message(sent)) for to, sent in turn.sends if to != own],
            None if hold else wake_at,
            worker.id if hold else None,
            turn.restart,
            hold and self.held,
        )
        submit = worker.commits.submit_alone if worker.working == 1 else worker.commits.submit
        if not await submit(commit):
            return False
        self.version = ABSENT if head is None else version
        self.held = hold
        self._host.adopted |= not hold
        return True

    def _release(
        self, instance: Instance, turn: Turn, mail: list[Message], stale_at: float
    ) -> None:
        worker, reporting = self._worker, self._host.reporting
        for message in mail:
            if type(message) is Finished:
                reporting.pop(message.ticket, None)
                worker.executor.recorded(message.ticket)
        for ticket in turn.cancels:
            reporting.pop(ticket, None)
            worker.executor.cancel(ticket)
        for effect in turn.effects:
            reporting[effect.ticket] = None
            if worker.clock() < stale_at:
                worker.executor.start(self, effect, self._witness)
            else:
                worker.executor.release(effect)
                self.deliver(Finished(effect.ticket, interrupted=True))
        worker.scopes.took_turn(self.key, turn.needs, instance.peers)
        for to, sent in turn.sends:
            if to == worker.clients.key and isinstance(sent, Reply):
                worker.clients.answer(sent)
            else:
                worker.mailed(to)
        if instance.head is not None:
            worker.clients.saw(self.key, instance.head, turn.records[-1] if turn.records else None)

    def _rest(self) -> None:
        instance = self._instance
        head = None if instance is None else instance.head
        # A finished run is held while it keeps a lock or a permit for a step that has yet to stop.
        if instance is None or head is None or (head.status in FINISHED and not self.held):
            self.retire()
        elif not self.held:
            self._worker.lingers(self, LINGER_SECONDS)
        else:
            wake_at = instance.wake_at
            if self._unsaved:
                save_at = self._unsaved[0].at + _WRITE_BEHIND_SECONDS
                wake_at = min(wake_at or save_at, save_at)
            if wake_at is not None:
                # Bounded, because the loop's clock stands still while the instance is suspended.
                delay = min(max(wake_at - self._worker.clock(), 0) + 1e-4, 60)
                self._set_timer(self._worker.loop.call_later(delay, self.poke))

    def _set_timer(self, timer: asyncio.TimerHandle | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = timer

    def _take_mail(self) -> list[Message]:
        mailbox, size = self._mailbox, 0
        for taken, message in enumerate(mailbox) if len(mailbox) > 1 else ():
            if size > _TURN_CHARS:
                self._mailbox, self._wants_turn = mailbox[taken:], True
                return mailbox[:taken]
            size += len(getattr(message, "value", ""))
        self._mailbox = []
        return mailbox

    async def _read_inbox(self) -> tuple[Sequence[int], list[Message]]:
        self._has_mail = False
        page = await self._worker.store.inbox(self.key)
        if page.more:
            self._has_mail = self._wants_turn = True
        return [id for id, _ in page.rows], [decode_message(m, self.key) for _, m in page.rows]

    async def _load(self) -> Instance | None:
        """The instance as the store has it; None if another live worker owns it."""
        worker = self._worker
        found = await worker.store.get([self.key], worker.clock())
        while found:
            if found[0].holder not in (None, worker.id):
                return None
            journal = await logs.whole(worker.store, self.key)
            before, found = found, await worker.store.get([self.key], worker.clock())
            if found and found[0].version == before[0].version:
                break
        else:
            journal = []  # not read: the instance could come and go between two looks
        version = found[0].version if found else ABSENT
        if version != self.version:
            self._host.adopted, self._unsaved = True, []
        self.version, self._has_mail = version, True
        journal += self._unsaved
        self._instance = load_instance(self.key, journal)
        self._witness = worker.witness(self.key, journal)
        return self._instance

    async def _hand_over(self, mail: list[Message]) -> None:
        """Pass messages on to the worker that has the instance. It has written our results off."""
        self._host.close()
        self.held = False
        messages = [
            encode_message(message) for message in mail if isinstance(message, InboxMessage)
        ]
        if messages:
            await self._worker.store.post(self.key, messages)

    def _refuse_clients(self, turn: Turn, mail: list[Message], error: Exception) -> list[Message]:
        """A request that may have been applied must not be applied again: its caller decides."""
        clients = self._worker.clients
        sent: list[StoredMessage] = [message for to, message in turn.sends if to == clients.key]
        tokens = [message.token for message in sent if isinstance(message, Reply)]
        tokens += [m.reply_to.token for m in mail if isinstance(m, InboxMessage) and m.reply_to]
        for token in tokens:
            clients.fail(token, error)
        return [message for message in mail if not isinstance(message, InboxMessage)]

    async def _pause_after(self, error: Exception) -> None:
        self._failures += 1
        if isinstance(error, Unreachable):  # the worker reports that, once for all
            await asyncio.sleep(min(0.05 * self._failures, 1.0))
            return
        if self._failures >= _FAILURES_BEFORE_TELLING:
            self._worker.is_stuck(self.key, error)
        if self._failures == _FAILURES_BEFORE_TELLING or not isinstance(error, RipresaError):
            unexpected = None if isinstance(error, RipresaError) else error
            log.warning("%s cannot go on for now: %s", self.key, error, exc_info=unexpected)
        await asyncio.sleep(min(0.02 * 2 ** min(self._failures, 16), _LONGEST_PAUSE_SECONDS))
