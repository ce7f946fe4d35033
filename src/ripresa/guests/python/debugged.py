"""Runs a program for a debugger: it finds where to stop, and refuses operations at a prompt."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, Protocol

from ripresa.guests.python.engine import Engine, Execution
from ripresa.guests.python.failures import failure_of
from ripresa.guests.python.run import GuestRun
from ripresa.guests.wire import Debug
from ripresa.protocol.hostapi import Begin, Command, Event

# If one of these modules is on the stack, the code above it is being evaluated at a prompt.
_DEBUGGERS = ("bdb", "pdb", "_pydevd_bundle.pydevd_comm")


class Waiting(Exception):
    """The journal ends here. The traceback shows where the run waits."""


class Stops(Protocol):
    def begin(self, run: GuestRun, waiting: Callable[[], list[FrameType]]) -> None: ...

    def post_mortem(self, reason: str, error: BaseException) -> None:
        """Show the frames of an error, after which the program does not go on."""


class LastStop:
    """Keeps the last stop for an editor's debugger, which makes all the others by itself."""

    reason = ""
    error: BaseException | None = None

    def begin(self, run: GuestRun, waiting: Callable[[], list[FrameType]]) -> None:
        pass

    def post_mortem(self, reason: str, error: BaseException) -> None:
        self.reason, self.error = reason, error


class DebuggedEngine:
    def __init__(
        self, engine: Engine, debug: Debug, stops: Stops, hook: Callable[..., object]
    ) -> None:
        """`hook` is what the program gets as `breakpoint`."""
        self.engine, self.debug, self.stops, self.hook = engine, debug, stops, hook
        # Every operation of `ctx` starts by reading this attribute.
        guarded = {"_run": property(_run_unless_evaluating, _keep_run)}
        engine.context_class = type("Context", (engine.context_class,), guarded)

    def open(self) -> Execution:
        return _DebuggedExecution(self)


def _keep_run(context: Any, run: GuestRun) -> None:
    context._guarded_run = run


def _run_unless_evaluating(context: Any) -> Any:
    for frame in _stack(sys._getframe()):
        if frame.f_globals.get("__name__") in _DEBUGGERS:
            raise RuntimeError("the operations of ctx cannot be used from a debugger")
    return context._guarded_run


class _DebuggedExecution(Execution):
    def __init__(self, debugged: DebuggedEngine) -> None:
        super().__init__(debugged.engine)
        self._debugged = debugged
        self._debug = debugged.debug
        self._events_fed = 0

    def feed(self, event: Event) -> list[Command]:
        self._events_fed += 1
        commands = super().feed(event)
        events = self._debug.events
        if events and self._ending is None and (self._events_fed == events or self._run.halted):
            self._namespace.enter()
            self._run.active = True
            try:
                self._stop_where_it_waits()
            finally:
                self._run.active = False
                self._namespace.leave()
        return commands

    def _begin(self, begin: Begin) -> GuestRun:
        run = super()._begin(begin)
        self._namespace.set_builtin("breakpoint", self._debugged.hook)
        self._debugged.stops.begin(run, self._waiting_frames)
        return run

    def _end(self, value: Any, error: BaseException | None) -> None:
        if error is not None and self._debug.events:
            run = self._run
            failure = failure_of(error, run.sites, run.root.place)
            first = error
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            shown = first if run.sites.trace(first.__traceback__) else error
            if run.sites.trace(shown.__traceback__):
                reason = f"the run raised {failure.type}: {failure.message}"
                self._debugged.stops.post_mortem(reason, shown)
        super()._end(value, error)

    def _stop_where_it_waits(self) -> None:
        traceback = None
        for frame in reversed(self._waiting_frames()):
            traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
        if traceback is not None:
            steps = ", ".join(f"ctx.{step.op} at {step.place}" for step in self._pending())
            reason = f"the journal ends here, where the run waits for {steps or 'no operation'}"
            if halt := self._run.halted:
                reason = f"the run halts at {halt.place}: {halt.problem}"
            self._debugged.stops.post_mortem(reason, Waiting(reason).with_traceback(traceback))

    def _pending(self) -> list[Any]:
        """One pending step for each place, since a `map` may have thousands."""
        return list({step.place: step for step in self._run.pending.values()}.values())

    def _waiting_frames(self) -> list[FrameType]:
        """The author's suspended frames: those of the top level, and then of each branch."""
        frames: list[FrameType] = []
        for fiber in self._blocking.fibers:
            frames += reversed(list(_stack(fiber.gr_frame)))
        for coroutine in self._loop.tasks.values() if self._loop else ():
            frames += _awaiting(coroutine)
        return [frame for frame in frames if frame.f_code.co_filename in self._debug.files]


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
