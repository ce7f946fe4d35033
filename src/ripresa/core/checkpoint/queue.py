"""A queue: hands out permits, first come first served, within a concurrency and a rate."""

from collections.abc import Sequence
from itertools import islice

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.machine import Turn
from ripresa.protocol.instances import Head, Wait, name_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Acquire, Message, Release, Use

_NEEDED_HOLDERS = 100
_NAMED = 5


class Queue(Checkpointed):
    """A permit counts against the rate from its grant until a whole period after its use.

    So the rate holds for the moments at which effects start, however late a holder gets to it.
    """

    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._waiting: Table[Acquire] = self.table("waiting", Acquire)
        self._holders: Table[str] = self.table("holders", str)  # the run of each
        self._unused: Table[float] = self.table("unused", float)  # the period of each
        self._cooling: Table[float] = self.table("cooling", float)  # until when

    def receive(self, turn: Turn, message: Message) -> None:
        match message:
            case Acquire():
                self._waiting[message.holder] = message
            case Use() if message.holder in self._unused:
                self._cooling[message.holder] = turn.now + self._unused.pop(message.holder)
            case Release():
                for table in (self._waiting, self._holders, self._unused):
                    table.pop(message.holder, None)

    def advance(self, turn: Turn) -> None:
        while self._cooling and self._cooling.first() <= turn.now:
            self._cooling.popitem()  # the first
        while self._waiting and self._has_room(asked := self._waiting.first()):
            del self._waiting[asked.holder]
            self._holders[asked.holder] = asked.reply_to.key if asked.reply_to else ""
            if asked.quota.rate is not None:
                self._unused[asked.holder] = asked.quota.period_seconds
            turn.reply(asked.reply_to)
        if self._waiting:
            turn.needs += islice(self._holders.values(), _NEEDED_HOLDERS)
        self.wake_at = self._cooling.first() if self._cooling else None
        if self.wake_at is not None and not self._waiting:
            # One more turn, at the very end, lets the queue cease to exist.
            self.wake_at = max(self.wake_at, self._cooling.last())

    def describe(self) -> Head | None:
        if not any((self._waiting, self._holders, self._cooling)):
            return None
        waits = [Wait("timer", until=self.wake_at)] if self._waiting and self._cooling else []
        if self._waiting:
            waits += [
                Wait("queue", id=name_of(run)) for run in islice(self._holders.values(), _NAMED)
            ]
        return self.heading("waiting", waits)

    def _has_room(self, asked: Acquire) -> bool:
        quota = asked.quota
        if quota.concurrency is not None and len(self._holders) >= quota.concurrency:
            return False
        return quota.rate is None or len(self._unused) + len(self._cooling) < quota.rate
