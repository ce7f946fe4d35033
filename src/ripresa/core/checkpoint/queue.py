"""A queue: the permits of one concurrency or rate limit, granted in the order of asking.

A run sends `Acquire` and waits for the reply. Under a rate limit it sends `Use` when the effect
starts. It sends `Release` when it is done with the permit, or no longer wants it.
"""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import Host, Turn
from ripresa.protocol.instances import Head, Wait, name_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Acquire, Message, Quota, Release, Use

# How many holders a turn names as the instances that must move for the queue to move.
_NEEDED_HOLDERS = 100
# How many holders the head lists.
_LISTED_HOLDERS = 5
# When a limit is lifted, a long backlog is let in over several commits.
_GRANTS_PER_TURN = 1000
_NO_LIMIT = Quota()


class Queue(Checkpointed):
    """The limit comes from the worker's current app, so a deploy also applies to a backlog.

    A permit counts against the rate from its grant until a whole period after its use. So the rate
    holds for the moments at which effects start, however late a holder starts its effect.

    A run that holds a permit lends it to the runs that it waits for, one at a time. Otherwise a
    workflow that spawns itself would wait for its own permit.
    """

    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._waiting: Table[Acquire] = self.table("waiting", Acquire)
        # Each holder, with the key of its run.
        self._holders: Table[str] = self.table("holders", str)
        # Permits under a rate that are granted and not yet used, each with the rate's period.
        self._unused: Table[float] = self.table("unused", float)
        # Permits that have been used, each with the time until which it counts against the rate.
        self._cooling: Table[float] = self.table("cooling", float)
        # Each borrower, with the holder who lent to it.
        self._loans: Table[str] = self.table("loans", str)
        # The limit as the last worker's app had it. A process that only records input may have
        # another app or none, so it goes by this.
        self._limit: Table[Quota] = self.table("limit", Quota)
        # For each run, the waiting holders that could borrow its permit.
        self._borrowers: dict[str, dict[str, None]] = {}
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
            self._cooling.popitem()
        self._lend(turn)
        needs_turn = self._admit(turn)
        if self._waiting:
            turn.needs += islice(self._holders.values(), _NEEDED_HOLDERS)
        self.wake_at = self._cooling.first() if self._cooling else None
        if needs_turn:
            self.wake_at = turn.now
        elif self.wake_at is not None and not self._waiting:
            # Nobody waits, so one turn after the last permit expires is enough to delete the queue.
            self.wake_at = max(self.wake_at, self._cooling.last())
        if self._is_empty():
            self._limit.clear()

    def describe(self) -> Head | None:
        if self._is_empty():
            return None
        waits = [Wait("timer", until=self.wake_at)] if self._waiting and self._cooling else []
        if self._waiting:
            waits += [
                Wait("queue", id=name_of(run))
                for run in islice(self._holders.values(), _LISTED_HOLDERS)
            ]
        return self.make_head("waiting", waits)

    def _is_empty(self) -> bool:
        return not (self._waiting or self._holders or self._cooling)

    def _follow_limit(self, turn: Turn) -> None:
        """Adopt the limit of this worker's app, if it differs from the stored one."""
        limit = self._limit_of(turn.host) if turn.host.drives else None
        if limit is None or limit == self._limit.get(""):
            return
        self._limit[""] = limit
        # If the period has become shorter, earlier permits count for the new period at most.
        for holder in list(self._unused):
            self._unused[holder] = limit.period_seconds
        latest = turn.now + limit.period_seconds
        for holder, until in list(self._cooling.items()):
            if until > latest:
                self._cooling[holder] = latest

    def _limit_of(self, host: Host) -> Quota | None:
        """The limit in this host's app, or None if that app has nothing to do with this queue."""
        kind, _, name = self.name.partition("/")
        if kind == "capability":
            options = host.options(name)
            return None if options is None else options.quota or _NO_LIMIT
        workflow, _, keyed = name.partition("/")
        admission = host.admission(workflow)
        if admission is None:
            # An app with no limit has either dropped it or is unrelated. It has dropped it if it
            # has all the capabilities that the workflow uses.
            if self._waiting and all(map(host.options, self._waiting.first().capabilities)):
                return _NO_LIMIT
            return None
        if not keyed:
            return Quota(admission.concurrency)
        same_key = admission.key is not None and keyed.startswith(f"{admission.key}=")
        return Quota(admission.per_key) if same_key else _NO_LIMIT

    def _admit(self, turn: Turn) -> bool:
        """Grant the permits that there is room for. Return whether another turn is needed now."""
        for _ in range(_GRANTS_PER_TURN):
            if not self._waiting:
                return False
            asked = self._waiting.first()
            limit = self._limit.get("", asked.quota)
            has_room = self._has_room(limit)
            if not turn.host.drives and has_room != self._has_room(asked.quota):
                # The stored limit and the sender's disagree, and either may be the newer one. A
                # worker has to decide.
                return True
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
                # The borrower may itself be waiting for a run in this queue, and can lend the
                # permit on.
                lenders.append(asked.holder)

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
        # A run that borrowed from this holder keeps the permit. It now owes it to this holder's
        # lender, or holds it outright if there was none.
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
