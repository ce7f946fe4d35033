"""A queue: hands out permits, first come first served, within a concurrency and a rate."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import Host, Turn
from ripresa.protocol.instances import Head, Wait, name_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Acquire, Message, Quota, Release, Use

_NEEDED_HOLDERS = 100
_NAMED = 5
# When a limit is lifted, a long backlog is let in over several commits.
_GRANTS_PER_TURN = 1000
_NO_LIMIT = Quota()


class Queue(Checkpointed):
    """The limit is that of the app which drives the queue now, so a deploy reaches the backlog.

    A permit counts against the rate from its grant until a whole period after its use. So the rate
    holds for the moments at which effects start, however late a holder gets to it.

    A run that holds a permit lends it to one run at a time that it waits for. Otherwise a workflow
    that spawns itself would wait for its own permit.
    """

    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._waiting: Table[Acquire] = self.table("waiting", Acquire)
        self._holders: Table[str] = self.table("holders", str)  # the run of each
        self._unused: Table[float] = self.table("unused", float)  # the period of each
        self._cooling: Table[float] = self.table("cooling", float)  # until when
        self._loans: Table[str] = self.table("loans", str)  # for a borrower, the holder who lent
        # As the last driver had it. A process that only records input goes by this.
        self._limit: Table[Quota] = self.table("limit", Quota)
        self._borrowers: dict[str, dict[str, None]] = {}  # those who wait, by a possible lender
        for asked in self._waiting.values():
            self._index(asked)

    def receive(self, turn: Turn, message: Message) -> None:
        match message:
            case Acquire(reply_to=None):
                if asked := self._waiting.get(message.holder):
                    self._unindex(asked)
                    self._enqueue(replace(asked, lenders=message.lenders))
            case Acquire() if message.quota == _NO_LIMIT:
                self._grant(turn, message, _NO_LIMIT)
            case Acquire():
                self._enqueue(message)
            case Use() if message.holder in self._unused:
                self._cooling[message.holder] = turn.now + self._unused.pop(message.holder)
            case Release():
                self._release(message.holder)

    def advance(self, turn: Turn) -> None:
        self._follow_limit(turn)
        while self._cooling and self._cooling.first() <= turn.now:
            self._cooling.popitem()  # the first
        self._lend(turn)
        needs_turn = self._admit(turn)
        if self._waiting:
            turn.needs += islice(self._holders.values(), _NEEDED_HOLDERS)
        self.wake_at = self._cooling.first() if self._cooling else None
        if needs_turn:
            self.wake_at = turn.now
        elif self.wake_at is not None and not self._waiting:
            # One more turn, at the very end, lets the queue cease to exist.
            self.wake_at = max(self.wake_at, self._cooling.last())
        if self._is_empty():
            self._limit.clear()

    def describe(self) -> Head | None:
        if self._is_empty():
            return None
        waits = [Wait("timer", until=self.wake_at)] if self._waiting and self._cooling else []
        if self._waiting:
            waits += [
                Wait("queue", id=name_of(run)) for run in islice(self._holders.values(), _NAMED)
            ]
        return self.heading("waiting", waits)

    def _is_empty(self) -> bool:
        return not (self._waiting or self._holders or self._cooling)

    def _follow_limit(self, turn: Turn) -> None:
        limit = self._limit_of(turn.host) if turn.host.drives else None
        if limit is None or limit == self._limit.get(""):
            return
        self._limit[""] = limit
        # A start under an earlier, longer period counts for no longer than the present one.
        for holder in list(self._unused):
            self._unused[holder] = limit.period_seconds
        latest = turn.now + limit.period_seconds
        for holder, until in list(self._cooling.items()):
            if until > latest:
                self._cooling[holder] = latest

    def _limit_of(self, host: Host) -> Quota | None:
        """What this host's app says of the limit; None if it is some other app, with no say."""
        kind, _, name = self.name.partition("/")
        if kind == "capability":
            options = host.options(name)
            return None if options is None else options.quota or _NO_LIMIT
        workflow, _, keyed = name.partition("/")
        admission = host.admission(workflow)
        if admission is None:
            # Only an app that could run the workflow can have dropped its limit.
            if self._waiting and all(map(host.options, self._waiting.first().capabilities)):
                return _NO_LIMIT
            return None
        if not keyed:
            return Quota(admission.concurrency)
        same_key = admission.key is not None and keyed.startswith(f"{admission.key}=")
        return Quota(admission.per_key) if same_key else _NO_LIMIT

    def _admit(self, turn: Turn) -> bool:
        """Grant what there is room for. Gives whether it needs another turn at once."""
        for _ in range(_GRANTS_PER_TURN):
            if not self._waiting:
                return False
            asked = self._waiting.first()
            limit = self._limit.get("", asked.quota)
            has_room = self._has_room(limit)
            if not turn.host.drives and has_room != self._has_room(asked.quota):
                return True  # either limit may be the newer one, so a worker decides
            if not has_room:
                return False
            self._dequeue(asked.holder)
            self._grant(turn, asked, limit)
        return True

    def _has_room(self, limit: Quota) -> bool:
        taken = len(self._holders) - len(self._loans)
        if limit.concurrency is not None and taken >= limit.concurrency:
            return False
        return limit.rate is None or len(self._unused) + len(self._cooling) < limit.rate

    def _lend(self, turn: Turn) -> None:
        if not self._borrowers:
            return
        lent = set(self._loans.values())
        lenders = [holder for holder in self._holders if holder not in lent]
        for lender in lenders:
            if borrowers := self._borrowers.get(self._holders[lender]):
                asked = self._dequeue(next(iter(borrowers)))
                self._loans[asked.holder] = lender
                self._grant(turn, asked, _NO_LIMIT)
                lenders.append(asked.holder)  # it may be waiting for another in its turn

    def _grant(self, turn: Turn, asked: Acquire, limit: Quota) -> None:
        self._holders[asked.holder] = asked.reply_to.key if asked.reply_to else ""
        if limit.rate is not None:
            self._unused[asked.holder] = limit.period_seconds
        turn.reply(asked.reply_to)

    def _release(self, holder: str) -> None:
        if holder in self._waiting:
            self._dequeue(holder)
        self._holders.pop(holder, None)
        self._unused.pop(holder, None)
        # Whoever had borrowed its permit keeps that, on the terms on which this holder had it.
        lender = self._loans.pop(holder, None)
        for borrower in [each for each, its in self._loans.items() if its == holder]:
            if lender is None:
                del self._loans[borrower]
            else:
                self._loans[borrower] = lender

    def _enqueue(self, asked: Acquire) -> None:
        self._waiting[asked.holder] = asked
        self._index(asked)

    def _dequeue(self, holder: str) -> Acquire:
        asked = self._waiting.pop(holder)
        self._unindex(asked)
        return asked

    def _index(self, asked: Acquire) -> None:
        for run in asked.lenders:
            self._borrowers.setdefault(run, {})[asked.holder] = None

    def _unindex(self, asked: Acquire) -> None:
        for run in asked.lenders:
            del self._borrowers[run][asked.holder]
            if not self._borrowers[run]:
                del self._borrowers[run]
