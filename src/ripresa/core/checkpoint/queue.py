"""A queue: the permits of one capability's or one workflow's limits.

A run sends `Acquire` and waits for the reply. Under a capability's rate it sends `Use` when the
effect starts, while a workflow's permit is used as soon as it is granted. The run sends `Release`
when it is done with the permit, or no longer wants it. `line.py` decides who is next, and
`permits.py` counts what has been granted.

A run that holds a permit lends it to the runs that it waits for, one at a time. Otherwise a
workflow that spawns itself would wait for its own permit. Such a wait may also lead through other
queues, as when two limited workflows spawn each other. So when a request has to wait, and runs that
hold permits wait for it, the queue tells its holders with `Awaited`. They pass that on to whatever
they wait for, and a queue that finds one of its own holders named in it makes that holder a lender.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.checkpoint.line import Line
from ripresa.core.checkpoint.permits import Permits
from ripresa.core.turn import Host, Turn
from ripresa.protocol.instances import Head, Wait, name_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import NO_QUOTA, Acquire, Awaited, Message, Quota, Release, Use

# How many holders a turn names as the instances that must move for the queue to move.
_NEEDED_HOLDERS = 100
# How many holders the head lists.
_LISTED_HOLDERS = 5
# When a limit is lifted, a long backlog is let in over several commits.
_GRANTS_PER_TURN = 1000
# News for the holders is gathered for this long for each of them, to bound the rate of messages.
_NEWS_SECONDS_PER_HOLDER = 0.002
# `Awaited` passes through this many queues at most, so it cannot go round a circle for ever.
_MOST_HOPS = 16


class Queue(Checkpointed):
    """The limit comes from the worker's current app, so a deploy also applies to a backlog.

    One queue has the requests of all the values of a label. That is what lets a deploy add, change
    or remove `per` for those that already wait. It also means that no run has to hold a permit of
    its share while it waits for one of the whole.
    """

    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._waiting: Table[Acquire] = self.table("waiting", Acquire)
        self._tickets: Table[int] = self.table("tickets", int)
        # The limit as the last worker's app had it. A process that only records input may have
        # another app or none, so it goes by this.
        self._limit: Table[Quota] = self.table("limit", Quota)
        # What the holders have yet to be told, by the waiting request that it is about, and when.
        self._news: Table[Awaited] = self.table("news", Awaited)
        self._news_due: Table[float] = self.table("news due", float)
        self.knows_limit = False  # Whether the app that took the last turn declares the limit.
        self._needs = ""  # The capability that a worker must offer to take the next turn.
        self._permits = Permits(self)
        self._arranged = self._current_limit()  # The limit that the line and the counts follow.
        self._permits.count_by(self._arranged.label)
        self._line = Line(self._waiting, self._tickets, self._arranged.label)
        # For each run, the waiting requests that could borrow its permit.
        self._borrowers: dict[str, OrderedDict[str, None]] = {}
        # The runs that hold a permit somewhere, each with how many requests here it waits for.
        self._awaiting: Counter[str] = Counter()
        for asked in self._waiting.values():
            self._index(asked)

    def receive(self, turn: Turn, message: Message) -> None:
        match message:
            case Acquire(reply_to=None):
                if asked := self._waiting.get(message.holder):
                    self._amend(asked, lenders=message.lenders, awaited_by=message.awaited_by)
                    self._note_news(message.holder, message.awaited_by)
            case Acquire() if message.quota == NO_QUOTA:
                self._grant(turn, message, NO_QUOTA)
            case Acquire():
                self._withdraw(message.holder)
                self._line.add(message)
                self._index(message)
                self._note_news(message.holder, message.awaited_by)
            case Awaited() if asked := self._waiting.get(message.holder):
                holding = [run for run in message.by if run in self._permits.holder_of_run]
                if holding:
                    self._amend(asked, lenders=tuple(dict.fromkeys((*asked.lenders, *holding))))
                if message.hops < _MOST_HOPS:
                    self._note_news(message.holder, message.by, message.hops + 1)
            case Use():
                self._permits.use(message.holder, turn.now)
            case Release():
                self._withdraw(message.holder)
                self._permits.release(message.holder)

    def advance(self, turn: Turn) -> None:
        permits = self._permits
        self._follow_limit(turn)
        permits.expire(turn.now)
        self._lend(turn)
        needs_turn = self._admit(turn)
        self._tell_holders(turn)
        if self._waiting:
            turn.needs += islice(permits.holders.values(), _NEEDED_HOLDERS)
        # If nobody waits, one turn after the last permit expires is enough to delete the queue.
        expiry = permits.next_expiry() if self._waiting else permits.last_expiry()
        moments = (turn.now if needs_turn else None, expiry, self._news_due.get(""))
        self.wake_at = min((moment for moment in moments if moment is not None), default=None)
        if self._is_empty():
            self._limit.clear()

    def describe(self) -> Head | None:
        if self._is_empty():
            return None
        waits = []
        if self._waiting:
            if self._permits.next_expiry() is not None or self._news:
                waits.append(Wait("timer", until=self.wake_at))
            waits += [
                Wait("queue", id=name_of(run))
                for run in islice(self._permits.holders.values(), _LISTED_HOLDERS)
            ]
        return replace(self.make_head("waiting", waits), needs=self._needs)

    def _is_empty(self) -> bool:
        return not (self._waiting or self._permits)

    def _current_limit(self) -> Quota:
        """The stored limit, or until a worker has stored one, that of the oldest request."""
        if (stored := self._limit.get("")) is not None:
            return stored
        return self._waiting.first().quota if self._waiting else NO_QUOTA

    def _follow_limit(self, turn: Turn) -> None:
        """Adopt the limit of this worker's app, if it differs from the stored one."""
        limit = self._limit_of(turn.host) if turn.host.drives else None
        self.knows_limit = limit is not None
        if limit is not None and limit != self._limit.get(""):
            self._limit[""] = limit
            self._permits.follow(limit, turn.now)
            # Under another limit, other holders may be the ones that keep a request waiting.
            self._note_news("", tuple(self._awaiting))
        self._arrange()

    def _arrange(self) -> Quota:
        """Bring the line and the counts up to date, and give the limit that they follow."""
        before, limit = self._arranged, self._current_limit()
        self._arranged = limit
        if limit.label != before.label:
            self._permits.count_by(limit.label)
            self._line = Line(self._waiting, self._tickets, limit.label)
        elif limit.each != before.each:
            self._line.reopen_all()
        for share in self._permits.freed:
            self._line.reopen(share)
        self._permits.freed.clear()
        return limit

    def _limit_of(self, host: Host) -> Quota | None:
        """The limit in this host's app, or None if that app has nothing to do with this queue."""
        kind, _, name = self.name.partition("/")
        if kind == "capability":
            options = host.options(name)
            return None if options is None else options.quota or NO_QUOTA
        workflow, _, keyed = name.partition("/")
        admission = host.admission(workflow)
        if admission is None:
            # An app with no limit has either dropped it or is unrelated. It has dropped it if it
            # has all the capabilities that the workflow uses.
            if self._waiting and all(map(host.app_has, self._waiting.first().capabilities)):
                return NO_QUOTA
            return None
        if not keyed:
            return admission.quota or NO_QUOTA
        same_key = admission.key is not None and keyed.startswith(f"{admission.key}=")
        return Quota(admission.per_key) if same_key else NO_QUOTA

    def _admit(self, turn: Turn) -> bool:
        """Grant the permits that there is room for. Return whether another turn is needed now."""
        permits, self._needs = self._permits, ""
        kind, name = self.name.split("/", 1)
        lacks_capability = turn.host.drives and kind == "capability" and not self.knows_limit
        may_decide = turn.host.drives and not lacks_capability
        for _ in range(_GRANTS_PER_TURN):
            if not self._waiting:
                return False
            limit = self._arrange()
            asked = self._line.first(partial(permits.share_has_room, limit))
            if asked is None:
                return False
            has_room = permits.has_room(limit)
            if not may_decide and not self._agrees(asked, limit, has_room):
                # The stored limit and the sender's disagree, and either may be the newer one. A
                # worker that has the capability has to decide.
                self._needs = name if lacks_capability else ""
                return True
            if not has_room:
                return False
            self._unindex(self._line.remove(asked.holder, had_turn=True))
            self._grant(turn, asked, limit)
        return True

    def _agrees(self, asked: Acquire, limit: Quota, has_room: bool) -> bool:
        """Whether the limit that came with a request leads to the same decision as `limit`."""
        own = asked.quota
        same_shares = (own.label, own.each) == (limit.label, limit.each)
        return same_shares and self._permits.has_room(own) == has_room

    def _lend(self, turn: Turn) -> None:
        permits, borrowers = self._permits, self._borrowers
        # Either of the two may be very large, so the search goes through the smaller.
        few, many = sorted((borrowers.keys(), permits.holder_of_run.keys()), key=len)
        runs = sorted(run for run in few if run in many)
        for run in runs:
            lender = permits.holder_of_run[run]
            if not permits.has_lent(lender) and (asked := self._borrower_for(run, lender)):
                self._withdraw(asked.holder)
                self._grant(turn, asked, self._arranged, lender)
                # The borrower may itself be waiting for a run in this queue, and can lend the
                # permit on.
                runs.append(permits.holders[asked.holder])

    def _borrower_for(self, run: str, lender: str) -> Acquire | None:
        """A request of another share can borrow a place in the whole, but not one in its share.

        Only a place is lent. The borrower still waits for the rates, which time alone frees.
        """
        permits, limit = self._permits, self._arranged
        for holder in self._borrowers.get(run, ()):
            share = self._share_of(self._waiting[holder])
            if not permits.rates_allow(limit, share):
                continue
            if share == permits.share_of(lender) or permits.share_has_room(limit, share):
                return self._waiting[holder]
        return None

    def _grant(self, turn: Turn, asked: Acquire, limit: Quota, lender: str | None = None) -> None:
        self._permits.grant(asked, limit, lender)
        if self.name.startswith("workflow/"):
            self._permits.use(asked.holder, turn.now)
        turn.reply(asked.reply_to)
        if self._awaiting and self.name.count("/") > 1:
            # The holder of a key's permit goes on to the workflow's queue. The runs that wait for
            # the key may hold all the permits of that one.
            self._note_news("", tuple(self._awaiting))

    def _note_news(self, holder: str, by: tuple[str, ...], hops: int = 0) -> None:
        """Plan to tell the holders who waits for a request. With no `holder`, it is for any."""
        if not by:
            return
        if earlier := self._news.get(holder):
            by, hops = tuple(dict.fromkeys((*earlier.by, *by))), min(hops, earlier.hops)
        self._news[holder] = Awaited(by, hops=hops)

    def _tell_holders(self, turn: Turn) -> None:
        if not self._waiting:
            self._news.clear()
        if not self._news:
            self._news_due.clear()
            return
        permits = self._permits
        delay = len(permits.holders) * _NEWS_SECONDS_PER_HOLDER
        if turn.now < self._news_due.setdefault("", turn.now + delay):
            return
        # A request whose share is full waits for that share's holders, and any other for them all.
        by_share: dict[str | None, dict[str, None]] = {}
        for holder, news in self._news.items():
            share = self._share_of(self._waiting[holder]) if holder else None
            if share is not None and permits.share_has_room(self._arranged, share):
                share = None
            by_share.setdefault(share, {}).update(dict.fromkeys(news.by))
        hops = min(news.hops for news in self._news.values())
        for holder, run in permits.holders.items():
            if by := by_share.get(None, {}) | by_share.get(permits.share_of(holder), {}):
                turn.ask(run, Awaited(tuple(by), hops=hops))
        self._news.clear()
        self._news_due.clear()

    def _share_of(self, asked: Acquire) -> str:
        return asked.labels.get(self._arranged.label, "")

    def _withdraw(self, holder: str) -> None:
        if holder in self._waiting:
            self._unindex(self._line.remove(holder))

    def _amend(self, asked: Acquire, **changes: tuple[str, ...]) -> None:
        """Change who waits for a request, which keeps its place in the line."""
        self._unindex(asked, leaves=False)
        amended = self._waiting[asked.holder] = replace(asked, **changes)
        self._index(amended)

    def _index(self, asked: Acquire) -> None:
        for run in _lenders(asked):
            self._borrowers.setdefault(run, OrderedDict())[asked.holder] = None
        for run in asked.awaited_by:
            self._awaiting[run] += 1

    def _unindex(self, asked: Acquire, leaves: bool = True) -> None:
        for run in _lenders(asked):
            del self._borrowers[run][asked.holder]
            if not self._borrowers[run]:
                del self._borrowers[run]
        for run in asked.awaited_by:
            self._awaiting[run] -= 1
            if not self._awaiting[run]:
                del self._awaiting[run]
        if leaves and asked.holder in self._news:
            del self._news[asked.holder]


def _lenders(asked: Acquire) -> dict[str, None]:
    return dict.fromkeys((*asked.lenders, *asked.awaited_by))
