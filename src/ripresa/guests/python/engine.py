"""Runs a lowered Python program, one event at a time."""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from functools import partial
from inspect import CORO_CREATED, getcoroutinestate
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from greenlet import greenlet

from ripresa.guests.python import (
    addresses,
    classes,
    collector,
    conversion,
    failures,
    params,
    patches,
    queries,
    sharing,
    unseen,
)
from ripresa.guests.python.blocking import Blocking
from ripresa.guests.python.context import Context as ProgramContext
from ripresa.guests.python.context import context_class
from ripresa.guests.python.declarations import declaration_of
from ripresa.guests.python.inherited import Inheritance
from ripresa.guests.python.library import Library
from ripresa.guests.python.namespace import Bundle, Namespace
from ripresa.guests.python.run import GuestRun, Lazy
from ripresa.guests.python.sites import Sites
from ripresa.guests.python.typed_calls import encode_as
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import (
    Begin,
    Command,
    Completion,
    Event,
    Query,
    Raise,
    Return,
    Unexpected,
    takes_params,
)
from ripresa.protocol.limits import Limits
from ripresa.protocol.python import Lowered

if TYPE_CHECKING:
    from ripresa.guests.python.loop import Loop
    from ripresa.guests.python.shutdown import Shutdown

T = TypeVar("T")

_IS_GUEST = "ripresa.guests.child.server" in sys.modules

# These change the whole interpreter, so they must not run when a host or a test imports this
# module.
if _IS_GUEST:
    addresses.hide()
    collector.mute()
    classes.separate()
    sharing.guard_functions()
    unseen.catch()


def load_packages(names: list[str]) -> None:
    """Load these packages into the fork server, for all of its guests."""
    from ripresa.guests.python import packages  # Other fork servers do not pay for this import.

    packages.load(names)


class Engine:
    def __init__(self, code: bytes, limits: Limits, excuse_run: object = None) -> None:
        program = Lowered(*marshal.loads(code))
        self.limits = limits
        self.entry = program.entry
        self.second_parameter = program.second_parameter
        self.has_typed_params = program.has_typed_params
        self.sites = Sites(program)
        self.bundle = Bundle(program)
        self.library = Library(program)
        if program.is_annotated:
            conversion.preload_core()
        self.context_class = context_class(limits)
        self.spare_fibers: list[greenlet] = []
        if _IS_GUEST:
            patches.apply(program.modules, self.library.settings)
            if program.definitions:
                from ripresa.guests.python.definitions import Definitions

                self.library.definitions = Definitions(program.definitions, self.library.settings)
            sharing.share_all()

    def open(self) -> Execution:
        return Execution(self)


class Execution:
    """One run of the program. It starts in the blocking style, and turns async if `run` does."""

    _run: GuestRun
    _namespace: Namespace
    _blocking: Blocking

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop: Loop | None = None
        self._shutdown: Shutdown | None = None
        self._open = False
        self._ending: Return | Raise | None = None

    def feed(self, event: Event) -> list[Command]:
        if isinstance(event, Completion):
            run = self._run
            step = run.pending.get(event.key)
            if step is None:
                return [Unexpected(event.key)]
            step.complete(event)
        elif isinstance(event, Begin):
            run = self._begin(event)
        elif isinstance(event, Query):
            drain = (self._loop or self._run).drain
            return [self._as_the_run(partial(queries.answer, event, drain))]
        else:
            run = self._run
            run.cancel()
        if event.at > run.now:
            run.now = event.at
        self._as_the_run(self._drain)
        commands, run.commands = run.commands, []
        run.notes.end_event(commands)
        if ending := run.halted or self._ending:
            commands.append(ending)
        return commands

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        addresses.current, classes.current = self._run.serials, self._run.classes
        collector.current = None
        self._blocking.close()
        if self._loop is not None:
            self._loop.close()
        self._namespace.close()
        self._namespace.leave()
        # Breaking these cycles frees the run now, rather than at the next garbage collection.
        self._run.inheritance = None
        self._run.ready.clear()
        self._run.pending.clear()
        self._run.unused.clear()
        self._run.queries.clear()
        self._run.unknown_fields.clear()
        self._run.serials.clear()

    def _as_the_run(self, work: Callable[[GuestRun], T]) -> T:
        """Do some work that executes the program's code."""
        run = self._run
        addresses.current, classes.current, collector.current = run.serials, run.classes, run
        self._namespace.enter()
        run.active = True
        try:
            outcome = work(run)
        finally:
            run.active = False
            self._namespace.leave()
        if run.out_of_memory:
            raise MemoryError
        return outcome

    def _begin(self, begin: Begin) -> GuestRun:
        engine = self._engine
        run = self._run = GuestRun(begin, engine.limits, engine.sites)
        run.style = blocking = self._blocking = Blocking(run, engine.spare_fibers)
        self._namespace = Namespace(run, engine.bundle, engine.library)
        self._open = True

        def main() -> Any:
            entry = getattr(self._namespace.load(engine.bundle.entry), engine.bundle.function)
            run.workflow = declaration_of(entry)
            code = getattr(entry, "__code__", None)
            run.root.place = f"{code.co_filename}:{code.co_firstlineno}" if code else engine.entry
            if begin.inquiry:
                return params.answer(entry, begin)
            context = engine.context_class(run, begin)
            if begin.inherited:
                run.inheritance = Inheritance(begin, partial(self._identify, context))
            if takes_params(engine.second_parameter, begin.params, begin.keeps_default):
                return entry(context, params.argument(entry, begin.params, engine.has_typed_params))
            return entry(context)

        run.ready.append(lambda: blocking.start(run.root, main, Context(), self._returned))
        return run

    def _identify(self, context: ProgramContext, run_id: str, seed: str) -> None:
        """Give a forked run its next identity."""
        context.run_id, self._run.seed = run_id, seed
        self._engine.library.seed_generators(self._run)

    def _drain(self, run: GuestRun) -> None:
        if self._loop is None:
            run.drain()
        if self._loop is not None:
            run.active = self._ending is None and not (run.out_of_memory or run.halted)
            try:
                self._loop.drain()
                if self._shutdown is not None and run.active:
                    self._shutdown.enforce_bounds()
            except MemoryError:
                raise
            # This came from a callback, or is the SystemExit of a task.
            except BaseException as error:
                self._end(None, error)

    def _returned(self, value: Any, error: BaseException | None) -> None:
        """Handle the return of `run`. If it gave a coroutine, switch to the async style.

        The style cannot be known any earlier, since a decorator may hide an `async def`.
        """
        if not isinstance(value, CoroutineType):
            self._end(value, error)
            return
        from ripresa.guests.python.loop import Loop

        run = self._run
        run.style = self._loop = Loop(run)
        self._loop.launch(run.root, lambda: value, copy_context(), self._shut_down)
        # This stops the current drain. `_drain` then resumes it inside the loop.
        run.active = False

    def _shut_down(self, value: Any, error: BaseException | None) -> None:
        """End an async run, after cleaning up any tasks and generators that it has left."""
        loop = self._loop
        assert loop is not None
        if len(loop.tasks) == 1 and not loop.open_generators():
            self._end(value, error)
            return
        from ripresa.guests.python.shutdown import Shutdown

        self._shutdown = Shutdown(self._run, loop, error is None, lambda: self._end(value, error))

    def _end(self, value: Any, error: BaseException | None) -> None:
        run = self._run
        if self._loop is not None:
            self._loop.report_unseen()
        if error is None:
            try:
                self._ending = self._result(value)
            except MemoryError:
                run.exhaust()
            except Exception as bad_value:
                error = bad_value
        if error is not None:
            self._ending = Raise(
                failures.failure_of(error, run.sites, run.root.place, run.find_class)
            )
        run.active = False

    def _result(self, value: Any) -> Return | Raise:
        """Return the command that ends a run whose `run` returned.

        A missed `await` still fails it.
        """
        for operation, problem in _never_started(self._run.unused):
            return Raise(Failure("Error", "RuntimeError", problem, place=operation.place))
        if self._loop is not None:
            for operation, problem in _never_started(self._loop.excused):
                self._run.log(f"WARNING: {operation.place}: {problem}")
        run = self._run
        if run.lost is not None:
            return Raise(run.lost)
        hint = run.workflow.hint("return") if run.workflow else Any
        return Return(encode_as(run, hint, value, "result"))


def _never_started(operations: dict[Lazy, Any]) -> Iterator[tuple[Lazy, str]]:
    for operation, coro in operations.items():
        call = f"ctx.{operation.op}(...)"
        if coro is None:
            yield operation, f"{call} was never entered, so it locked nothing; add `with`"
        elif getcoroutinestate(coro) == CORO_CREATED:
            yield operation, f"{call} was never awaited, so it did not run; add `await`"


if _IS_GUEST:  # This comes last, so that it sees everything that the fork server has loaded.
    sharing.share_all()
