"""The keys of one shard that need a turn, in the memory of the process that serves it."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from heapq import nsmallest
from itertools import chain, count, islice
from math import inf
from zlib import crc32

from ripresa.store.restate.shard.records import Due
from ripresa.store.restate.wire import Candidate, Peek, Peeked

_FILTER_SIZE = 1 << 18


class Agenda:
    """It follows the shard's writes from the start, while a scan fills in the older keys."""

    def __init__(self) -> None:
        self._written: set[str] | None = set()  # until the scan has ended
        # A Bloom filter of all the keys, which saves asking Restate whether a new one exists.
        self._filter = bytearray(_FILTER_SIZE)
        self._dues: dict[str, Due] = {}
        self._held = defaultdict[str, set[str]](set)  # by holder
        self._mailed = defaultdict[str, set[str]](set)  # the part of those that has messages
        self._inboxes: dict[str, None] = {}
        self._worker_inboxes: dict[str, None] = {}
        self._timers: list[tuple[float, str]] = []
        self._ready = defaultdict[str, list[Candidate]](list)  # sorted, by what they need

    def wrote(self, key: str, due: Due | None) -> None:
        if self._written is not None:
            self._written.add(key)
        self._set(key, due)

    def scanned(self, key: str, due: Due | None) -> None:
        if self._written is not None and key not in self._written:
            self._set(key, due)

    def end_scan(self) -> None:
        self._written = None

    def rules_out(self, key: str) -> bool:
        return self._written is None and not self._filter[crc32(key.encode()) % _FILTER_SIZE]

    def peek(self, peek: Peek) -> Peeked:
        timers, dues, limit = self._timers, self._dues, peek.limit
        passed = bisect_left(timers, True, key=lambda timer: timer[0] > peek.now)
        for _, key in timers[:passed]:
            self._make_ready(key, dues[key])
        del timers[:passed]

        held: Iterable[str] = self._mailed.get(peek.worker, ())
        inboxes: Iterable[str] = self._inboxes
        if peek.among is None:
            keys = [key for holder in peek.dead for key in self._held.get(holder, ())]
            offered = self._ready if peek.offers is None else {"", *peek.offers}
            queues = [self._ready[needs] for needs in offered if needs in self._ready]
        else:
            among = {key for key in peek.among if key in dues}
            held, inboxes = among.intersection(held), among & self._inboxes.keys()
            keys, queues = [key for key in among if _is_free(dues[key], peek)], []
        candidates = nsmallest(
            limit, (_candidate(k, dues[k]) for k in keys if dues[k].fits(peek.offers))
        )
        for queue in queues:
            candidates += islice(_in_turns(queue, peek.last_groups), limit)
        return Peeked(
            list(held),
            list(islice(inboxes, limit)),
            candidates,
            list(self._held),
            list(self._worker_inboxes),
            timers[0][0] if timers else inf,
        )

    def _set(self, key: str, due: Due | None) -> None:
        self._filter[crc32(key.encode()) % _FILTER_SIZE] = 1
        if (old := self._dues.get(key)) == due:
            return
        if old is not None:
            self._remove(key, self._dues.pop(key))
        if due is None:
            return
        self._dues[key] = due
        if due.rank is None:
            (self._worker_inboxes if key.startswith("worker/") else self._inboxes)[key] = None
        elif due.holder is not None:
            self._held[due.holder].add(key)
            if due.has_mail:
                self._mailed[due.holder].add(key)
        elif due.is_ready:
            self._make_ready(key, due)
        else:
            insort(self._timers, (due.since, key))

    def _make_ready(self, key: str, due: Due) -> None:
        assert due.rank is not None
        insort(self._ready[due.rank[3]], _candidate(key, due))

    def _remove(self, key: str, due: Due) -> None:
        if due.rank is None:
            self._inboxes.pop(key, None)
            self._worker_inboxes.pop(key, None)
        elif due.holder is not None:
            for by_holder in (self._held, self._mailed):
                by_holder[due.holder].discard(key)
                if not by_holder[due.holder]:
                    del by_holder[due.holder]
        else:
            at = bisect_left(self._timers, (due.since, key))
            if self._timers[at : at + 1] == [(due.since, key)]:
                del self._timers[at]
            else:
                queue = self._ready[due.rank[3]]
                del queue[bisect_left(queue, _candidate(key, due))]


def choose(candidates: Iterable[Candidate], limit: int, last_groups: dict[int, str]) -> list[str]:
    """The keys that a claim takes, of what the shards put forward. It updates `last_groups`."""
    places, ranked = Counter[tuple[int, str]](), []
    for priority, group, _, _, key in sorted(candidates):
        places[priority, group] += 1
        has_had_turn = priority in last_groups and group <= last_groups[priority]
        ranked.append((priority, places[priority, group], has_had_turn, group, key))
    chosen = nsmallest(limit, ranked)
    last_groups.update((priority, group) for priority, _, _, group, _ in chosen)
    return [key for *_, key in chosen]


def _in_turns(queue: list[Candidate], last_groups: Mapping[int, str]) -> Iterator[Candidate]:
    """By priority, and within one a candidate of each group in turn, from after the last group."""
    start = 0
    while start < len(queue):
        priority = queue[start][0]
        end, middle = bisect_left(queue, (priority + 1,)), start
        if priority in last_groups:
            middle = bisect_left(queue, (priority, last_groups[priority] + "\0"))
        groups = []
        for first, stop in chain(_groups(queue, middle, end), _groups(queue, start, middle)):
            groups.append((first, stop))
            yield queue[first]
        for place in count(1):
            if not (groups := [(first, stop) for first, stop in groups if first + place < stop]):
                break
            yield from (queue[first + place] for first, _ in groups)
        start = end


def _groups(queue: list[Candidate], start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        stop = bisect_left(queue, (queue[start][0], queue[start][1] + "\0"))
        yield start, stop
        start = stop


def _candidate(key: str, due: Due) -> Candidate:
    assert due.rank is not None
    priority, group, is_new, _ = due.rank
    # An instance whose holder has died counts as having waited longest.
    return ~priority, group, is_new, -inf if due.holder else due.since, key


def _is_free(due: Due, peek: Peek) -> bool:
    if due.holder is not None:
        return due.holder in peek.dead
    return due.is_ready or due.since <= peek.now
