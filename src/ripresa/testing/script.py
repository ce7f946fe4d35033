"""Scripted signals, requests, approvals and cancellations, which are sent when a run waits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ripresa.protocol.instances import FINISHED, Head, Wait, kind_of
from ripresa.protocol.messages import Address, Answer, CancelRun, Signal, StoredMessage
from ripresa.testing.recording import TESTER


@dataclass(frozen=True)
class Cue:
    """One piece of scripted input."""

    kind: Literal["signal", "request", "approval", "cancel"]
    name: str
    message: Signal | Answer | CancelRun
    after_seconds: float

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind


class Script:
    """The cues of one run. Cues with the same name are sent in order.

    A cue's delay starts when a run first waits for it. It is sent once the delay has passed and a
    run is waiting for it. So an approval can arrive after several waits for it have timed out.
    """

    def __init__(self, cues: Iterable[Cue], root: str) -> None:
        self.unsent = dict(enumerate(cues))
        self.requests: list[str] = []  # the reply tokens of the requests that were sent
        self._root = root
        self._due: dict[int, float] = {}

    def next_due(self, now: float) -> float | None:
        return min((due for due in self._due.values() if due > now), default=None)

    def take(self, heads: Mapping[str, Head], now: float) -> tuple[str, StoredMessage] | None:
        """The next message that is due, and the run that it is for."""
        for number, cue in self._first_of_each_name():
            waiter = next(self._waiters(cue, heads), None)
            if waiter and self._due.setdefault(number, now + cue.after_seconds) <= now:
                del self.unsent[number], self._due[number]
                return waiter[0], self._message(f"request-{number}", cue, waiter[1])
        return None

    def _first_of_each_name(self) -> Iterator[tuple[int, Cue]]:
        seen = set()
        for number, cue in self.unsent.items():
            if (cue.kind, cue.name) not in seen:
                seen.add((cue.kind, cue.name))
                yield number, cue

    def _waiters(self, cue: Cue, heads: Mapping[str, Head]) -> Iterator[tuple[str, str]]:
        """Each run that waits for this cue, with the id of its approval if it waits for one."""
        if cue.kind == "cancel":
            yield self._root, ""
        for key, wait in open_waits(heads):
            if wait.kind == cue.kind and (cue.kind == "approval" or wait.name == cue.name):
                yield key, wait.id

    def _message(self, token: str, cue: Cue, approval: str) -> StoredMessage:
        if cue.kind == "request":
            self.requests.append(token)
            return replace(cue.message, id=token, reply_to=Address(TESTER, token))
        return replace(cue.message, approval=approval) if cue.kind == "approval" else cue.message


def open_waits(heads: Mapping[str, Head]) -> Iterator[tuple[str, Wait]]:
    for key, head in heads.items():
        if kind_of(key) == "run" and head.status not in FINISHED:
            for wait in head.waiting_for:
                yield key, wait
