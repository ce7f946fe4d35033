"""The guest's state for one run, with the scopes and waits that both styles share.

A `Scope` is the run's top level, one branch, or one critical section. It numbers the steps inside
it, so a step's key does not depend on how branches interleave. A `Wait` is an operation in
progress. A `GuestStep` is a wait that the host carries out.

A wait ends in one of three ways. It *completes* with a result or an error. It is *cancelled*, which
raises `Cancelled` in the program, so that it can clean up. Or it is *dropped*, and the code that
waits for it never runs again. A branch that loses a race is cancelled first, and is dropped if its
clean-up takes too many operations.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, Protocol, TypeAlias

from msgspec.structs import replace

from ripresa.guests.old_keys import OldKeys
from ripresa.guests.python.addresses import BY_ADDRESS, Serials
from ripresa.guests.python.classes import Classes
from ripresa.guests.python.conversion import Misfit
from ripresa.guests.python.declarations import Declared
from ripresa.guests.python.failures import clipped, failure_of, no_class, step_error
from ripresa.guests.python.inherited import Inheritance
from ripresa.guests.python.notes import Notes
from ripresa.guests.python.sites import Sites
from ripresa.guests.python.unknown_fields import UnknownFields
from ripresa.program import Cancelled
from ripresa.protocol.durations import seconds_left
from ripresa.protocol.error_classes import Finder
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.hostapi import Abandon, Begin, Command, Completion, Halt, Request
from ripresa.protocol.limits import Limits
from ripresa.protocol.values import decode, encode

# This continues the code that waits. It takes a value and an error, and ignores the value if the
# error is not None.
Resume: TypeAlias = Callable[[Any, BaseException | None], None]

SCOPE: ContextVar[Scope] = ContextVar("scope")
# In the clean-up of a cancelled task, these are the keys of the steps that were abandoned. The host
# starts a new step only once those have stopped.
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
        """Start the wait. Return its result, or in the async style something to await for it."""

    def launch(self, scope: Scope, fn: Callable[[], Any], context: Context, done: Resume) -> None:
        """Call `fn` concurrently, before any other ready job, in a copy of `context`."""

    def crowded(self) -> bool:
        """Whether so many branches are running that no more should start for now."""

    def interrupt(self, scope: Scope, always: bool = False) -> None:
        """Cancel the scope's task, if it has one and waits for something other than a step."""


class GuestRun:
    """The queue of ready jobs, the pending steps and the outgoing commands of one run."""

    style: Style

    def __init__(self, begin: Begin, limits: Limits, sites: Sites) -> None:
        first = begin.inherited[0] if begin.inherited else begin
        self.run_id, self.seed = first.run_id, first.seed
        self.inheritance: Inheritance | None = None  # Only a forked run has one.
        self.serials = Serials(first.seed, self._free)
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
        self.notes = Notes(limits)
        self.pending: dict[str, GuestStep] = {}
        self.own_keys: set[str] = set()
        # These operations have not been started yet. Each is mapped to the coroutine that would
        # start it, or to None if it is a lock that has to be entered.
        self.unused: dict[Lazy, Coroutine[Any, Any, Any] | None] = {}
        self.ready: deque[Callable[[], object]] = deque()
        self.just_cancelled: deque[Scope] = deque()
        # This is False between events and after the run has ended. Program code may still execute
        # then, as objects are freed, but must have no effect.
        self.active = False
        # This says that the run is inactive only until the garbage collector has finished.
        self.collecting = False
        self.out_of_memory = False
        # This is the first error that no code of the program could see. It replaces the run's
        # result.
        self.lost: Failure | None = None
        self.cancelled_a_task = False
        self.workflow: Declared | None = None  # This is None in a program file.
        self.unknown_fields = UnknownFields()
        self.halted: Halt | None = None
        self.find_class: Finder = no_class
        # Each function that `ctx.query` was given, with the context variables of that call.
        self.queries: dict[str, tuple[Callable[..., Any], Context]] = {}

    def drain(self) -> None:
        """Run ready jobs until there are none, which means that the program is waiting."""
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
        # Any steps that are left belong to tasks that have outlived their branch.
        for step in list(self.pending.values()):
            step.cancel(RUN_CANCELLED)
        self.just_cancelled.append(self.root)

    def note(self, op: str, text: str) -> None:
        if self.active:
            self.notes.add(op, text, self.commands)

    def log(self, text: str) -> None:
        self.note("log", clipped(text))

    def lose(self, error: BaseException, source: str) -> None:
        """Record an error that the program can no longer catch. It fails the run at its end."""
        self.log(f"WARNING: {source} raised {error!r}, which nothing handled")
        if self.lost is None and not isinstance(error, Cancelled):
            self.lost = failure_of(error, self.sites, self.root.place, self.find_class)

    def exhaust(self) -> None:
        """Stop the run for lack of memory, even if the program goes on to catch the error."""
        self.out_of_memory = True
        self.active = False

    def _free(self, garbage: list[object]) -> None:
        """Free some objects, and ignore what their finalizers attempt, as in a collection."""
        was_active, self.active = self.active, False
        garbage.clear()
        self.active = was_active and not self.out_of_memory


class LostRace:
    """The state of a branch that has lost a race, shared by all the scopes inside it."""

    def __init__(self, allowance: int, drop: Callable[[], None], outer: LostRace | None) -> None:
        self.allowance = allowance
        # This is set if the race itself ran in the clean-up of another lost branch.
        self.outer = outer
        self.drop = drop
        # These are the keys of the steps that the branch had under way when it lost.
        self.abandoned: list[str] = []

    def spend(self) -> bool:
        """Count one operation of clean-up. If that is one too many, drop the branch and say no."""
        self.allowance -= 1
        if self.allowance == -1:
            self.drop()
        return self.allowance >= 0


class Scope:
    """The run's top level, a branch, or a critical section."""

    __slots__ = (
        *("branch", "counts", "depth", "draws", "lock"),
        *("loss", "path", "place", "owes_cancelled", "waits"),
    )
    __hash__ = BY_ADDRESS

    def __init__(self, path: str, place: str, parent: Scope | None, lock: str = "") -> None:
        self.path = path
        # This is the key of the lock step whose critical section this scope is in.
        self.lock = lock
        # A critical section keeps its waits in the enclosing branch, so that they are cancelled
        # with it.
        self.branch: Scope | None = None
        # This is the place reported for a call that has none of the program's frames on its stack.
        self.place = place
        self.depth: int = parent.depth + 1 if parent else 0
        self.loss: LostRace | None = parent.loss if parent else None
        # This is set if the branch lost a race while it had no operation to raise `Cancelled` from.
        # Its next operation raises it instead.
        self.owes_cancelled = False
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

    def cancel(self, reason: str, loss: LostRace | None = None) -> None:
        if loss is not None:
            if self.loss is not None and self.loss is not loss.outer:
                return  # It has lost a race of its own, and is cleaning up already.
            self.loss = loss
            self.owes_cancelled = not any(wait.raises for wait in self.waits)
        for wait in list(self.waits):
            wait.cancel(reason, loss)

    def drop(self) -> None:
        if self.loss is not None:
            self.loss.allowance = -2
        # The order is reversed so that a section's steps are abandoned before its lock is released.
        for wait in reversed(list(self.waits)):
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
    # An idle wait, such as a sleep, cannot be clean-up, so a branch that has lost may not start
    # one.
    idles = False
    raises = True  # This says whether cancelling it raises an error in the program.

    def __init__(self, run: GuestRun, scope: Scope, key: str, op: str, place: str) -> None:
        self.run = run
        self.scope = scope.branch or scope
        self.key = key
        self.op = op
        self.place = place

    def begin(self, resume: Resume) -> None:
        """Start the wait, and call `resume` when it ends. In dropped code it never ends."""
        self.resume = resume
        scope = self.scope
        if not self.run.active:
            return
        if scope.loss is not None:
            if not scope.loss.spend():
                return
            if self.raises and (self.idles or scope.owes_cancelled):
                scope.owes_cancelled = False
                resume(None, Cancelled(RACE_LOST))
                return
        scope.waits[self] = None
        self.start()

    def start(self) -> None:
        raise NotImplementedError

    def cancel(self, reason: str, loss: LostRace | None = None) -> None:
        """End with `Cancelled`."""
        raise NotImplementedError

    def drop(self) -> None:
        """Stop, and never resume."""
        raise NotImplementedError

    def withdraw(self) -> bool:
        """Stop, because the waiting task was cancelled.

        Return True if inner branches must unwind first, in which case `resume` is called when they
        have.
        """
        self.drop()
        return False

    def has_steps(self) -> bool:
        return self.raises


class GuestStep(Wait):
    """A wait that is requested from the host, and that ends with the host's `Completion`."""

    __slots__ = ("input", "read")

    input: str
    read: Callable[[str], Any] | None  # A typed call has this, to make its result from JSON.

    def start(self) -> None:
        run = self.run
        # Old keys are handed out in the order of requests, which in the async style is the order
        # of the awaits and not of the calls.
        if run.old_keys is not None:
            self.key = run.old_keys.for_step(self.key, self.op, self.input)
        run.pending[self.key] = self
        if run.inheritance is not None:
            run.inheritance.asked(self.key)
        lock = SCOPE.get(run.root).lock
        after, loss = AFTER.get(), self.scope.loss
        while loss is not None:
            after, loss = (*after, *loss.abandoned), loss.outer
        run.commands.append(Request(self.key, self.op, self.input, self.place, lock, after))

    def is_pending(self) -> bool:
        return self.key in self.run.pending

    def complete(self, completion: Completion) -> None:
        del self.run.pending[self.key], self.scope.waits[self]
        if completion.error is not None:
            error = step_error(completion.error, self.key, self.place, self.run.find_class)
            self.resume(None, error)
        elif self.read is None:
            self.resume(decode(completion.value), None)
        else:  # Validators are the program's own code, which may only execute in an active run.
            self.run.ready.append(partial(self._convert, self.read, completion.value))

    def _convert(self, read: Callable[[str], Any], text: str) -> None:
        try:
            value = read(text)
        except MemoryError:
            self.run.exhaust()
        except Misfit as misfit:
            self._refuse(str(misfit))
        except BaseException as error:
            self._refuse(f"a validator raised {failure_of(error, self.run.sites, self.place)}")
        else:
            self.resume(value, None)

    def _refuse(self, problem: str) -> None:
        """The step has succeeded. If the program saw an error, it might compensate or try again."""
        self.run.halted = Halt(clipped(problem), self.place)
        self.run.active = False

    def cancel(self, reason: str, loss: LostRace | None = None) -> None:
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
    """A step that only waits, such as a sleep."""

    __slots__ = ()
    idles = True


class ConsumingStep(IdleStep):
    """A step that waits for something and uses it up, such as a signal."""

    def __init__(self, run: GuestRun, scope: Scope, key: str, op: str, place: str) -> None:
        super().__init__(run, scope, key, op, place)
        self._naming = scope
        self._stem = key.removeprefix(scope.path).rpartition("#")[0]
        self._ignored, self._last_problem = 0, ""

    def start(self) -> None:
        self._since, self._context = self.run.now, copy_context()
        super().start()

    def complete(self, completion: Completion) -> None:
        if self._ignored and (error := completion.error) and error.kind == "TimeoutError":
            # A bare timeout would say that no signal came.
            count = "1 signal" if self._ignored == 1 else f"{self._ignored:,} signals"
            message = f"{error.message}, having ignored {count}: {self._last_problem}"
            error = replace(error, type="SignalMisfit", message=clipped(message))
            completion = replace(completion, error=error)
        super().complete(completion)

    def _refuse(self, problem: str) -> None:
        """Anyone who may signal the run could send this, so it must neither halt nor fail it."""
        self._ignored, self._last_problem = self._ignored + 1, problem
        name = decode(self.input)["name"]
        self.run.log(f"WARNING: {self.place}: the signal {name!r} was ignored: {problem}")
        self._context.run(self.renew)  # The request names the lock that its caller holds.

    def renew(self) -> None:
        """Request it again as the next occurrence of its kind, with the same deadline."""
        self.key = self._naming.next_key(self._stem)
        fields = decode(self.input)
        if fields.get("timeout") is not None and fields.get("until") is None:
            with suppress(Refused):  # The host will refuse the step, and say what is wrong with it.
                fields["until"] = self._since + seconds_left(fields["timeout"])
                del fields["timeout"]
        self.input = encode(fields)
        self.begin(self.resume)
