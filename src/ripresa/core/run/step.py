"""A step that is under way, and the timers of such steps."""

from collections.abc import Mapping
from heapq import heappop, heappush

from msgspec import Struct

from ripresa.protocol import journal
from ripresa.protocol.checkpoints import builtin_handler
from ripresa.protocol.errors import Failure
from ripresa.protocol.journal import Requested
from ripresa.protocol.messages import Address
from ripresa.protocol.operations import OPERATIONS, Operation

_HOSTED = {op: builtin_handler(op) for op, kind in OPERATIONS.items() if kind.hosted}


class PendingStep(Struct, eq=False, gc=False):
    """A step that was requested and has not ended."""

    request: Requested
    due: float | None = None
    operation: Operation | None = None  # whole; after a load, replay brings it back
    identity: str = ""
    charges: tuple[str, ...] = ()  # what it has to draw from the tree's budget
    prerequisite: str | None = None  # the one that it waits at
    asks: int = 0
    passed: tuple[str, ...] = ()
    holds: tuple[journal.Blocked, ...] = ()  # what it holds, or has asked for
    launch: journal.Launched | None = None
    attempt: int = 0
    crashes: int = 0
    withdrawn: bool = False  # a stop interrupted one of its attempts
    at_most_once: bool = False
    error: Failure | None = None  # of the last attempt
    asker: Address | None = None  # the machine that gets its result, if the program does not
    owner: Requested | None = None  # the step of that machine
    delegate: "PendingStep | None" = None  # the latest step that its machine had this run take

    @property
    def handler(self) -> str:
        """The name of what carries it out; empty if that is another instance."""
        op = self.request.op
        return self.request.target if op == "call" else _HOSTED.get(op, "")


class Timers:
    """An entry whose step has ended, or has another time by now, is dropped when it comes up."""

    def __init__(self, pending: Mapping[int, PendingStep]) -> None:
        self._pending = pending
        self._heap: list[tuple[float, int]] = []

    def __bool__(self) -> bool:
        return bool(self._heap)

    def set(self, step: PendingStep, due: float) -> None:
        step.due = due
        heappush(self._heap, (due, step.request.step))

    def next_due(self) -> float | None:
        while self._heap:
            due, number = self._heap[0]
            step = self._pending.get(number)
            if step is not None and step.due == due:
                return due
            heappop(self._heap)
        return None

    def pop_due(self) -> PendingStep:
        """The step of `next_due`."""
        step = self._pending[heappop(self._heap)[1]]
        step.due = None
        return step
