"""The signals and requests that a run has received, and the waits that would take them.

A signal stays here, unread, until the program waits for its name. A request is a signal whose
sender, the asker, also waits for the program's reply. `waits.py` records what arrives and what is
taken, and `RunState.apply` keeps the mailbox in step with those records.

A mailbox can outlive its generation, so nothing that a generation does here may take time in
proportion to what is unread. The exception is `unread`, which `generations.py` uses sparingly.
"""

from collections import deque
from itertools import chain, count
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from ripresa.core.attempts import derive
from ripresa.protocol import values
from ripresa.protocol.errors import Failure
from ripresa.protocol.journal import AskedAgain, Carried, Record, Requested, Signalled
from ripresa.protocol.messages import Address, Signal
from ripresa.protocol.values import Json, byte_size

# A run that continues as new for ever cannot remember every id. A new generation inherits this many
# ids of signals and of requests, and the latest replies up to the size below.
CARRIED_IDS = 1000
_CARRIED_REPLY_CHARS = 64 << 10
# Roughly what a record costs in the store, apart from the text that it carries.
RECORD_BYTES = 32

# The op that takes a signal, and the signal's name.
_Topic: TypeAlias = tuple[str, str]
# The replies to requests, by id. Each is a value, a refusal, or None if there is none to give.
Answers: TypeAlias = dict[str, Json | Failure | None]


class Unread(NamedTuple):
    order: int  # The order of arrival, since several signals may have the same time.
    at: float
    signal: Signalled


class OpenRequest(Struct):
    """A request that the program has not replied to."""

    askers: list[Address]
    named: bool  # The sender gave it an id, and so may ask again.
    taken: bool = False


def request_id(request: Signalled) -> str:
    """Identify a request by name and id, so that no sender gets another question's reply."""
    asker = request.asker
    assert asker is not None
    return derive(request.name, values.encode(request.id or [asker.key, asker.token]))


def signal_id(signal: Signalled | Signal) -> str:
    """Identify a signal by name and id, so that "paid" and "shipped" can share an order's id."""
    return derive(signal.name, values.encode(signal.id))


def answer_size(answer: Json | Failure | None) -> int:
    return byte_size(answer.type + answer.message if isinstance(answer, Failure) else answer or "")


class Mailbox:
    def __init__(self, carried: Carried | None) -> None:
        # The ids by which a repeated signal is recognised: those that were carried over, those of
        # the unread signals, and those of the signals that this generation has taken.
        self.ids = set(carried.signal_ids if carried else ())
        self.latest_ids = deque(carried.signal_ids if carried else (), CARRIED_IDS)
        self._read_ids = set(self.ids)  # The part of `ids` whose signals are no longer here.
        # The first signals to be added are copies from the earlier generation, and not the latest.
        self._copied = carried.copied_signals if carried else 0
        self.requests: dict[str, OpenRequest] = {}
        self._taken_requests: dict[str, OpenRequest] = {}
        self.size = 0  # What the unread signals count towards the limit `journal_bytes`.
        self.largest = 0  # The size of the largest payload that it has had.
        # The reply to each named request that the program took, oldest first. It is None if there
        # is no reply yet, or if the reply was not kept.
        self.answers: Answers = {**carried.answers, **carried.refusals} if carried else {}
        # The number of pending `continue_as_new` steps. While there is one, nothing is delivered,
        # since the unread signals belong to the next generation.
        self.pauses = 0
        self._unread: dict[_Topic, deque[Unread]] = {}
        self._waits: dict[_Topic, dict[int, None]] = {}
        self._arrivals = count()

    def pass_on(self, carried: Carried) -> "Mailbox":
        """Make this the next generation's mailbox, in which only what is unread remains."""
        forgotten = self._read_ids.difference(self.latest_ids)
        self.ids -= forgotten
        self._read_ids -= forgotten
        for id in self._taken_requests:
            del self.requests[id]
        self._taken_requests, self._waits, self.pauses = {}, {}, 0
        self.answers = {**carried.answers, **carried.refusals}
        return self

    def inherit(self, ids: list[str]) -> None:
        """Recognise the signals that the run which had this id before was sent."""
        self.ids.update(ids)
        self.latest_ids.extend(ids)
        self._read_ids.update(ids)

    def add(self, signal: Signalled, at: float) -> None:
        op = "wait_signal" if signal.asker is None else "wait_request"
        queue = self._unread.setdefault((op, signal.name), deque())
        order, size = next(self._arrivals), byte_size(signal.payload)
        queue.append(Unread(order, at, signal))
        self.size += RECORD_BYTES + size
        self.largest = max(self.largest, size)
        if signal.asker is not None:
            self.requests[request_id(signal)] = OpenRequest([signal.asker], bool(signal.id))
        elif signal.id:
            id = signal_id(signal)
            self.ids.add(id)
            self._read_ids.discard(id)
            if order >= self._copied:
                self.latest_ids.append(id)

    def open_wait(self, wait: Requested) -> None:
        self._waits.setdefault((wait.op, wait.target), {})[wait.step] = None

    def close_wait(self, wait: Requested) -> None:
        waits = self._waits[wait.op, wait.target]
        del waits[wait.step]
        if not waits:
            del self._waits[wait.op, wait.target]

    def next_delivery(self) -> tuple[Unread, int] | None:
        """The oldest signal that is waited for, and the step that has waited longest for it."""
        if self.pauses or not (self._unread and self._waits):
            return None
        wanted = self._unread.keys() & self._waits.keys()
        pairs = ((self._unread[topic][0], next(iter(self._waits[topic]))) for topic in wanted)
        return min(pairs, default=None)

    def oldest(self, wait: Requested) -> Signalled:
        """The signal that `take` would give this wait."""
        return self._unread[wait.op, wait.target][0].signal

    def take(self, wait: Requested) -> None:
        queue = self._unread[wait.op, wait.target]
        signal = queue.popleft().signal
        if not queue:
            del self._unread[wait.op, wait.target]
        self.size -= RECORD_BYTES + byte_size(signal.payload)
        if signal.asker is not None:
            id = request_id(signal)
            request = self._taken_requests[id] = self.requests[id]
            request.taken = True
            if signal.id:
                self.answers[id] = None
        elif signal.id:
            self._read_ids.add(signal_id(signal))

    def answer(self, request: str, value: Json | Failure | None) -> None:
        self._taken_requests.pop(request, None)
        if self.requests.pop(request).named:
            self.answers[request] = value

    def askers(self, *, taken: bool) -> list[Address]:
        """Those who wait for a reply, to the requests that were taken or to those that were not."""
        requests = self._taken_requests if taken else self.requests
        return [a for each in requests.values() if each.taken == taken for a in each.askers]

    def unread(self) -> list[Record]:
        """The records that put everything unread into the next generation's mailbox."""
        oldest_first = sorted(chain.from_iterable(self._unread.values()))
        records: list[Record] = [each.signal for each in oldest_first]
        for id, request in self.requests.items():
            if not request.taken:
                records += [AskedAgain(id, asker) for asker in request.askers[1:]]
        return records

    def latest_answers(self) -> tuple[dict[str, Json | None], dict[str, Failure]]:
        """The replies and the refusals for the next generation. An older one keeps only its id."""
        answers, chars = dict(list(self.answers.items())[-CARRIED_IDS:]), 0
        for id in reversed(list(answers)):
            chars += answer_size(answers[id])
            if chars > _CARRIED_REPLY_CHARS:
                answers[id] = None
        refusals = {id: each for id, each in answers.items() if isinstance(each, Failure)}
        replies = {id: each if isinstance(each, str) else None for id, each in answers.items()}
        return replies, refusals

    def forget_askers(self) -> None:
        """A fork may reply to a request that it copied, but the sender hears only the original."""
        for request in self.requests.values():
            request.askers.clear()

    def forget_requests(self) -> None:
        """Drop the open requests of a retried run. Their askers were refused when it failed."""
        self.requests.clear()
        self._taken_requests.clear()
        self._unread = {t: queue for t, queue in self._unread.items() if t[0] == "wait_signal"}
        left = chain.from_iterable(self._unread.values())
        self.size = sum(RECORD_BYTES + byte_size(each.signal.payload) for each in left)
