"""The permits that a queue has granted, counted in all and for each share.

A *share* is one value of the label that the limit is counted by. Runs without that label are one
share together. A permit counts against a rate from its grant until a whole period after its use. So
the rate holds for the moments at which effects start, however late a holder starts its effect.
"""

from collections import Counter
from collections.abc import Iterator

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.protocol.messages import NO_QUOTA, Acquire, Quota


class _Window:
    """The permits that count against one rate."""

    def __init__(self, queue: Checkpointed, suffix: str) -> None:
        # Permits that are granted and not yet used, each with the rate's period.
        self.unused: Table[float] = queue.table(f"unused{suffix}", float)
        # Permits that have been used, each with the time until which it counts, soonest first.
        self.cooling: Table[float] = queue.table(f"cooling{suffix}", float)

    def __len__(self) -> int:
        return len(self.unused) + len(self.cooling)

    def __contains__(self, holder: str) -> bool:
        return holder in self.unused or holder in self.cooling

    def __iter__(self) -> Iterator[str]:
        yield from self.unused
        yield from self.cooling

    def follow(self, limit: Quota, other: "_Window", now: float) -> None:
        """Adopt a new limit. Earlier permits count for its period at most."""
        if limit.rate is not None and not self:
            # A deploy has moved the rate between the whole and the shares. It does not start anew.
            self.unused.update(other.unused)
            self.cooling.update(other.cooling)
        for holder in list(self.unused):
            self.unused[holder] = limit.period_seconds
        latest = now + limit.period_seconds
        for holder, until in list(self.cooling.items()):
            if until > latest:
                self.cooling[holder] = latest


class Permits:
    def __init__(self, queue: Checkpointed) -> None:
        # Each holder, with the key of its run.
        self.holders: Table[str] = queue.table("holders", str)
        # Each borrower, with the holder who lent to it.
        self._loans: Table[str] = queue.table("loans", str)
        # All the labels are kept, because a deploy may have the limit counted by any of them.
        self._labels: Table[dict[str, str]] = queue.table("labels", dict[str, str])
        self._whole_window = _Window(queue, "")
        self._share_window = _Window(queue, " by share")
        self._windows = (self._whole_window, self._share_window)
        self._borrower_from = {lender: borrower for borrower, lender in self._loans.items()}
        # A run has one permit at most in a workflow's queue, which is the only kind that lends.
        self.holder_of_run = {run: holder for holder, run in self.holders.items()}
        # The shares whose counts have fallen, as an ordered set. The queue empties it.
        self.freed: dict[str, None] = {}
        self.count_by("")

    def __bool__(self) -> bool:
        return bool(self.holders or any(self._windows))

    def count_by(self, label: str) -> None:
        self.label = label
        self._held = Counter(map(self.share_of, filter(self._counts_for_share, self.holders)))
        self._recent = Counter(map(self.share_of, self._share_window))

    def follow(self, limit: Quota, now: float) -> None:
        each = limit.each or NO_QUOTA
        # A window takes over the other's permits before that one has shortened them.
        if each.rate is not None:
            self._share_window.follow(each, self._whole_window, now)
        self._whole_window.follow(limit, self._share_window, now)
        self._share_window.follow(each, self._whole_window, now)
        self.count_by(self.label)

    def share_of(self, holder: str) -> str:
        labels = self._labels.get(holder)
        return labels.get(self.label, "") if labels else ""

    def has_room(self, limit: Quota) -> bool:
        return _fits(limit, len(self.holders) - len(self._loans), len(self._whole_window))

    def share_has_room(self, limit: Quota, share: str) -> bool:
        return limit.each is None or _fits(limit.each, self._held[share], self._recent[share])

    def rates_allow(self, limit: Quota, share: str) -> bool:
        each = limit.each or NO_QUOTA
        return _fits(limit, 0, len(self._whole_window)) and _fits(each, 0, self._recent[share])

    def has_lent(self, holder: str) -> bool:
        return holder in self._borrower_from

    def grant(self, asked: Acquire, limit: Quota, lender: str | None = None) -> None:
        holder, run = asked.holder, asked.reply_to.key if asked.reply_to else ""
        self.release(holder)
        # A run that is retried asks again under the same name, and only its latest use counts.
        self._whole_window.cooling.pop(holder, None)
        if self._share_window.cooling.pop(holder, None) is not None:
            self._change(self._recent, holder, -1)
        self.holders[holder], self.holder_of_run[run] = run, holder
        if asked.labels:
            self._labels[holder] = asked.labels
        if lender is not None:
            self._loans[holder], self._borrower_from[lender] = lender, holder
        self._count(holder, 1)
        if limit.rate is not None:
            self._whole_window.unused[holder] = limit.period_seconds
        if limit.each is not None and limit.each.rate is not None:
            self._share_window.unused[holder] = limit.each.period_seconds
            self._recent[self.share_of(holder)] += 1

    def use(self, holder: str, now: float) -> None:
        for window in self._windows:
            if holder in window.unused:
                window.cooling[holder] = now + window.unused.pop(holder)

    def release(self, holder: str) -> None:
        if holder not in self.holders:
            return
        self._count(holder, -1)
        lender = self._loans.pop(holder, None)
        if lender is not None:
            del self._borrower_from[lender]
        # A run that borrowed from this holder keeps the permit. It now owes it to this holder's
        # lender, or holds it outright if there was none.
        if (borrower := self._borrower_from.pop(holder, None)) is not None:
            self._count(borrower, -1)
            if lender is None:
                del self._loans[borrower]
            else:
                self._loans[borrower], self._borrower_from[lender] = lender, borrower
            self._count(borrower, 1)
        self.holder_of_run.pop(self.holders.pop(holder), None)
        self._whole_window.unused.pop(holder, None)
        if self._share_window.unused.pop(holder, None) is not None:
            self._change(self._recent, holder, -1)
        self._forget(holder)

    def expire(self, now: float) -> None:
        for window in self._windows:
            while window.cooling and window.cooling.first() <= now:
                holder, _ = window.cooling.popitem()
                if window is self._share_window:
                    self._change(self._recent, holder, -1)
                self._forget(holder)

    def next_expiry(self) -> float | None:
        return min((each.cooling.first() for each in self._windows if each.cooling), default=None)

    def last_expiry(self) -> float | None:
        return max((each.cooling.last() for each in self._windows if each.cooling), default=None)

    def _counts_for_share(self, holder: str) -> bool:
        """A borrowed permit is already counted, unless its lender belongs to another share."""
        lender = self._loans.get(holder)
        return lender is None or self.share_of(lender) != self.share_of(holder)

    def _count(self, holder: str, change: int) -> None:
        if self._counts_for_share(holder):
            self._change(self._held, holder, change)

    def _change(self, counts: Counter[str], holder: str, change: int) -> None:
        share = self.share_of(holder)
        counts[share] += change
        if not counts[share]:
            del counts[share]
        if change < 0:
            self.freed[share] = None

    def _forget(self, holder: str) -> None:
        """Drop a permit's labels once it counts nowhere."""
        if holder not in self._labels or holder in self.holders:
            return
        if not any(holder in window for window in self._windows):
            del self._labels[holder]


def _fits(limit: Quota, held: int, recent: int) -> bool:
    if limit.concurrency is not None and held >= limit.concurrency:
        return False
    return limit.rate is None or recent < limit.rate
