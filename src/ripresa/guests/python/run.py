"""The state of one run, and the steps and scopes that both styles share."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import Any, Protocol, TypeAlias

from ripresa.guests.old_keys import OldKeys
from ripresa.guests.python.addresses import BY_ADDRESS, Serials
from ripresa.guests.python.classes import Classes
from ripresa.guests.python.failures import clipped, failure_of, step_error
from ripresa.guests.python.sites import Sites
from ripresa.program import Cancelled
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.hostapi import Abandon, Begin, Command, Completion, Note, Request
from ripresa.protocol.limits import Limits
from ripresa.protocol.values import decode, encode

# Takes a value and an error, of which the error counts if there is one.
Resume: TypeAlias = Callable[[Any, BaseException | None], None]

SCOPE: ContextVar[Scope] = ContextVar("scope")
# The keys of the abandoned steps that this code cleans up after, as part of a cancelled task.
AFTER: ContextVar[tuple[str, ...]] = ContextVar("after", default=())

RUN_CANCELLED = "the run was cancelled"
RACE_LOST = "another branch won the race"


class Lazy(Protocol):
    """An operation that does nothing until the program awaits it, or enters it."""

    op: str
    place: str


class Style(Protocol):
    """How a program waits: by blocking, or by awaiting."""

    awaits: bool

    def perform(self, wait: Wait) -> Any:
        """What the operation gives its caller: the result, or something to await for it."""

    def launch(self, scope: Scope, fn: Callable[[], Any], context: Context, done: Resume) -> None:
        """Call `fn` concurrently, before any other ready job, in a copy of `context`."""

    def crowded(self) -> bool:
        """Whether branches that can be held back should be."""

    def interrupt(self, scope: Scope, always: bool = False) -> None:
        """Cancel the scope's task, if it has one and waits for something other than a step."""


class GuestRun:
    style: Style

    def __init__(self, begin: Begin, limits: Limits, sites: Sites) -> None:
        self.seed = begin.seed
        self.serials = Serials(begin.seed)
        self.classes = Classes()
        self.now = begin.at
        self.transient = begin.transient
        self.limits = limits
        self.sites = sites
        self.old_keys = (
            OldKeys(begin.old_steps, sites.old_fork_sites.values()) if begin.old_steps else None
        )
        self.root = Scope("", "", None)
        self.commands: list[Command] = []
        self.pending: dict[str, GuestStep] = {}
        self.own_keys: set[str] = set()
        self.unused: dict[Lazy, Coroutine[Any, Any, Any] | None] = {}  # with what would start it
        self.ready: deque[Callable[[], object]] = deque()
        self.just_cancelled: deque[Scope] = deque()
        # False between events and after the end, when program code that runs is only being dropped.
        self.active = False
        self.collecting = False  # it is inactive only until the garbage collector is done
        self.out_of_memory = False
        self.lost: Failure | None = None  # the first that no code saw; it replaces the result
        self.cancelled_a_task = False

    def drain(self) -> None:
        ready = self.ready
        while self.active:
            if ready:
                ready.popleft()()
            elif self.just_cancelled:
                self.style.interrupt(self.just_cancelled.popleft())
            else:
                return

    def cancel(self) -> None:
        self.root.cancel(RUN_CANCELLED)
        for step in list(self.pending.values()):  # those of tasks that outlived their branch
            step.cancel(RUN_CANCELLED)
        self.just_cancelled.append(self.root)

    def note(self, op: str, text: str) -> None:
        if self.active:
            self.commands.append(Note(op, text))

    def log(self, text: str) -> None:
        self.note("log", clipped(text))

    def lose(self, error: BaseException, source: str) -> None:
        """Take an error that no code of the program can see any more."""
        self.log(f"WARNING: {source} raised {error!r}, which nothing handled")
        if self.lost is None and not isinstance(error, Cancelled):
            self.lost = failure_of(error, self.sites, self.root.place)

    def exhaust(self) -> None:
        self.out_of_memory = True
        self.active = False


class Loss:
    """The clean-up allowance of a branch that lost a race, shared by the scopes inside it."""

    def __init__(self, allowance: int, drop: Callable[[], None], outer: Loss | None) -> None:
        self.allowance = allowance
        self.outer = outer  # the race itself was clean-up, under this allowance
        self.drop = drop
        self.abandoned: list[str] = []  # the keys of the steps that the branch had under way

    def spend(self) -> bool:
        self.allowance -= 1
        if self.allowance == -1:
            self.drop()
        return self.allowance >= 0


class Scope:
    __slots__ = (
        *("branch", "counts", "depth", "draws", "lock"),
        *("loss", "path", "place", "untold", "waits"),
    )
    __hash__ = BY_ADDRESS

    def __init__(self, path: str, place: str, parent: Scope | None, lock: str = "") -> None:
        self.path = path
        self.lock = lock  # key of the step whose critical section this is in
        self.branch: Scope | None = None  # a section's waits are cancelled with those of this one
        self.place = place  # stands in for a call that has no frame of the author's
        self.depth: int = parent.depth + 1 if parent else 0
        self.loss: Loss | None = parent.loss if parent else None
        self.untold = False  # it lost a race while no operation could raise that
        self.counts: dict[str, int] = {}
        self.draws = 0
        self.waits: dict[Wait, None] = {}

    def section(self, lock: str) -> Scope:
        inner = Scope(f"{lock}/", self.place, self, lock)
        inner.branch = self.branch or self
        return inner

    def next_key(self, stem: str) -> str:
        """`stem` is the function, the operation and its target. See `protocol/step_keys.py`."""
        count = self.counts.get(stem, 0)
        self.counts[stem] = count + 1
        return f"{self.path}{stem}#{count}"

    def cancel(self, reason: str, loss: Loss | None = None) -> None:
        if loss is not None:
            if self.loss is not None and self.loss is not loss.outer:
                return  # it lost a race of its own, and is cleaning up already
            self.loss = loss
            self.untold = not any(wait.raises for wait in self.waits)
        for wait in list(self.waits):
            wait.cancel(reason, loss)

    def drop(self) -> None:
        if self.loss is not None:
            self.loss.allowance = -2
        for wait in reversed(list(self.waits)):  # a section's steps before its lock
            wait.drop()

    def was_dropped(self) -> bool:
        return self.loss is not None and self.loss.allowance < 0

    def has_steps(self) -> bool:
        return any(wait.has_steps() for wait in self.waits)


class Wait:
    """An operation that the program waits for."""

    __slots__ = ("key", "op", "place", "resume", "run", "scope")
    __hash__ = BY_ADDRESS

    resume: Resume
    idles = False  # it only passes time, so it is no clean-up
    raises = True  # the program hears of its cancellation

    def __init__(self, run: GuestRun, scope: Scope, key: str, op: str, place: str) -> None:
        self.run = run
        self.scope = scope.branch or scope
        self.key = key
        self.op = op
        self.place = place

    def begin(self, resume: Resume) -> None:
        """Start, and call `resume` at the end. In code that was dropped there is no end."""
        self.resume = resume
        scope = self.scope
        if not self.run.active:
            return
        if scope.loss is not None:
            if not scope.loss.spend():
                return
            if self.raises and (self.idles or scope.untold):
                scope.untold = False
                resume(None, Cancelled(RACE_LOST))
                return
        scope.waits[self] = None
        self.start()

    def start(self) -> None:
        raise NotImplementedError

    def cancel(self, reason: str, loss: Loss | None = None) -> None:
        """End with `Cancelled`."""
        raise NotImplementedError

    def drop(self) -> None:
        """Stop, and never resume."""
        raise NotImplementedError

    def withdraw(self) -> bool:
        """The task that waits was cancelled. True if `resume` will tell when all has unwound."""
        self.drop()
        return False

    def has_steps(self) -> bool:
        return self.raises


class GuestStep(Wait):
    __slots__ = ("input",)

    input: str

    def start(self) -> None:
        run = self.run
        # Old keys are handed out in the order of requests, which in the async style is the order
        # of the awaits and not of the calls.
        if run.old_keys is not None:
            self.key = run.old_keys.for_step(self.key, self.op, self.input)
        run.pending[self.key] = self
        lock = SCOPE.get(run.root).lock
        after, loss = AFTER.get(), self.scope.loss
        while loss is not None:
            after, loss = (*after, *loss.abandoned), loss.outer
        run.commands.append(Request(self.key, self.op, self.input, self.place, lock, after))

    def is_pending(self) -> bool:
        return self.key in self.run.pending

    def complete(self, completion: Completion) -> None:
        del self.run.pending[self.key], self.scope.waits[self]
        if completion.error is None:
            self.resume(decode(completion.value), None)
        else:
            self.resume(None, step_error(completion.error, self.key, self.place))

    def cancel(self, reason: str, loss: Loss | None = None) -> None:
        if loss is not None:
            loss.abandoned.append(self.key)
        self.drop()
        self.resume(
            None, step_error(Failure("Cancelled", "Cancelled", reason), self.key, self.place)
        )

    def drop(self) -> None:
        if self.run.pending.pop(self.key, None) is not None:
            del self.scope.waits[self]
            self.run.commands.append(Abandon(self.key))


class IdleStep(GuestStep):
    """A sleep or a wait."""

    __slots__ = ()
    idles = True


class ConsumingStep(IdleStep):
    """A wait that takes something, such as a signal."""

    def __init__(self, run: GuestRun, scope: Scope, key: str, op: str, place: str) -> None:
        super().__init__(run, scope, key, op, place)
        self._naming = scope
        self._stem = key.removeprefix(scope.path).rpartition("#")[0]

    def start(self) -> None:
        self._since = self.run.now
        super().start()

    def renew(self) -> None:
        """Request it again as the next occurrence of its kind, with the same deadline."""
        self.key = self._naming.next_key(self._stem)
        fields = decode(self.input)
        if fields.get("timeout") is not None and fields.get("until") is None:
            with suppress(Refused):  # the host says what is wrong with it
                fields["until"] = self._since + seconds(fields["timeout"])
                del fields["timeout"]
        self.input = encode(fields)
        self.begin(self.resume)
