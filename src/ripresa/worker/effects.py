"""Running effects, and turning whatever they do into a `Finished`."""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, Protocol

from ripresa.core.turn import Effect
from ripresa.protocol import values
from ripresa.protocol.errors import BadValue, Failure
from ripresa.protocol.instances import name_of
from ripresa.protocol.limits import Limits
from ripresa.protocol.messages import Finished, Message, Progress, Ticket
from ripresa.worker.capacity import Quarantine, Slots
from ripresa.worker.handlers.base import CapabilityError, Handler, Services, StepContext
from ripresa.worker.handlers.storage import WouldLoseFields
from ripresa.worker.observer import Witness
from ripresa.worker.stops import StopSigns
from ripresa.worker.threads import Threads

log = logging.getLogger("ripresa")

_MESSAGE_CHARS = 4096


class Owner(Protocol):
    key: str

    def deliver(self, message: Message) -> None: ...

    def poke(self) -> None: ...


class Executor:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        services: Services,
        max_tasks: int,
        max_threads: int,
        is_shutting_down: Callable[[], bool],
    ) -> None:
        self.is_shutting_down = is_shutting_down
        # The process has been told to stop. A signal handler may set this, from any thread.
        self.draining = False
        self.stop_signs = StopSigns()
        self.handlers = handlers
        self.services = services
        self.redact = services.redact
        self.limits = services.limits
        self.loop = asyncio.get_running_loop()
        self.threads = Threads(self.loop)
        # Capabilities see the context in which the runtime was opened, not that of some caller.
        self.context = contextvars.copy_context()
        self.executing: dict[str, Attempt] = {}  # by idempotency key
        self._slots = {True: Slots(max_tasks), False: Slots(max_threads)}
        self._quarantine = Quarantine()
        # Ended, but a crash would still lose the result, so no suspect may start yet.
        self._unrecorded: dict[Ticket, Effect] = {}

    def admit(self, owner: Owner, effect: Effect) -> bool:
        if self.draining:
            return False
        if self._quarantine.allows(owner, effect.alone) and self._slots_for(effect).take(owner):
            self._quarantine.enter(effect.alone)
            return True
        return False

    def release(self, effect: Effect) -> None:
        """Give back the room that `admit` reserved."""
        self._slots_for(effect).release()
        self._quarantine.leave(effect.alone)

    def forgo(self, owner: Owner) -> None:
        """The owner has had its turn: pass on any room that was kept for it."""
        self._slots[True].forgo(owner)
        self._slots[False].forgo(owner)
        self._quarantine.forgo(owner)

    def start(self, owner: Owner, effect: Effect, witness: Witness | None) -> None:
        attempt = Attempt(self, owner, effect)
        if witness is not None:
            attempt.variables.run(witness.enter, effect.ticket)
        self.executing[effect.ticket.idempotency_key] = attempt
        attempt.start(self.handlers[effect.name])

    def follow(self, owner: Owner, idempotency_key: str) -> bool:
        """Whether an attempt is executing. If so it pokes `owner`, who may not have started it."""
        if attempt := self.executing.get(idempotency_key):
            attempt.owner = owner
        return attempt is not None

    def ended(self, effect: Effect, *, reported: bool) -> None:
        del self.executing[effect.ticket.idempotency_key]
        if reported:
            self._slots_for(effect).release()
            self._unrecorded[effect.ticket] = effect
        else:
            self.release(effect)

    def recorded(self, ticket: Ticket) -> None:
        """The attempt's result is committed, or no longer matters."""
        if effect := self._unrecorded.pop(ticket, None):
            self._quarantine.leave(effect.alone)

    def cancel(self, ticket: Ticket) -> None:
        """Ask an attempt to stop. Nothing more is heard of it."""
        self.recorded(ticket)
        if attempt := self.executing.get(ticket.idempotency_key):
            attempt.give_up(None)

    def drain(self) -> None:
        """Start nothing more. From now on, an attempt that fails is withdrawn instead."""
        self.draining = True
        for attempt in list(self.executing.values()):
            attempt.end_doubt()

    def interrupt_all(self) -> None:
        for attempt in list(self.executing.values()):
            attempt.give_up(Finished(attempt.effect.ticket, interrupted=True))

    def _slots_for(self, effect: Effect) -> Slots:
        return self._slots[self.handlers[effect.name].is_async]


class Attempt:
    __slots__ = (
        "_context",
        "_doubt_seconds",
        "_doubted",
        "_encode",
        "_executor",
        "_task",
        "_timed_out",
        "_timer",
        "effect",
        "owner",
        "salvage",
        "variables",
        "wanted",
    )

    def __init__(self, executor: Executor, owner: Owner, effect: Effect) -> None:
        self._executor = executor
        self.owner = owner
        self.effect = effect
        self.wanted = True
        self._timed_out = False
        # How long a stop could still turn out to have caused its error. None if it has had none.
        self._doubt_seconds: float | None = None
        self._doubted: Finished | None = None  # its outcome, while that is kept back
        self.salvage: Callable[[Failure], Any] | None = None
        self.variables = executor.context.copy()
        self._context: StepContext | None = None
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def limits(self) -> Limits:
        return self._executor.limits

    @property
    def services(self) -> Services:
        return self._executor.services

    def context(self) -> StepContext:
        ticket = self.effect.ticket
        self._context = StepContext(
            name_of(self.owner.key), ticket.idempotency_key, ticket.attempt, self._progress
        )
        return self._context

    def explain(self, error: BaseException) -> Failure:
        """Every error of the user's code comes through here, also those in an entity's batch."""
        doubt = self._executor.stop_signs.doubt_seconds(error)
        self._doubt_seconds = max(doubt, self._doubt_seconds or 0.0)
        if self.wanted and log.isEnabledFor(logging.INFO):
            trace = self._executor.redact("".join(traceback.format_exception(error)))
            log.info("%s failed for %s:\n%s", self.effect.name, self.owner.key, trace)
        return self._failure(error)

    async def in_thread(self, call: Callable[[], Any]) -> Any:
        ended: asyncio.Future[tuple[Any, BaseException | None]] = (
            self._executor.loop.create_future()
        )
        job = partial(contextvars.copy_context().run, call)
        self._executor.threads.submit(job, lambda value, error: ended.set_result((value, error)))
        try:
            value, error = await asyncio.shield(ended)
        except asyncio.CancelledError:
            if self._timed_out:  # the attempt lasts as long as its thread, so that none overlaps it
                await asyncio.shield(ended)
            raise
        if error is not None:
            raise error
        return value

    def start(self, handler: Handler) -> None:
        executor, effect = self._executor, self.effect
        try:
            call, self._encode = handler.bind(effect.args, self)
        except Exception as error:  # a validator of the user's may raise anything
            self._end(Finished(effect.ticket, error=self._failure(error)))
            return
        if effect.timeout is not None:
            self._timer = executor.loop.call_later(effect.timeout, self.time_out)
        if handler.is_async:
            self._await(call)
        else:
            job = partial(self.variables.run, self._call_if_wanted, call)
            executor.threads.submit(job, self._returned)

    def give_up(self, report: Finished | None) -> None:
        if not self.wanted:
            return
        self.wanted = False
        if self._context is not None:
            self._context.cancellation.set()
        self._cancel_task()
        if report is not None:
            self.owner.deliver(report)
        self.end_doubt()

    def end_doubt(self) -> None:
        """Report the outcome that was kept back in case a stop would follow, if there is one."""
        finished, self._doubted = self._doubted, None
        if finished is not None:
            self._doubt_seconds = 0.0
            self._conclude(finished)

    def _cancel_task(self) -> None:
        if self._task is not None:
            # Not at once: a task that is cancelled before its first step never runs its body.
            self._executor.loop.call_soon(self._task.cancel)

    def _call_if_wanted(self, call: Callable[[], Any]) -> Any:
        return call() if self.wanted else None

    def _await(self, call: Callable[[], Awaitable[Any]]) -> None:
        self._task = self._executor.loop.create_task(self._run(call), context=self.variables)

    async def _run(self, call: Callable[[], Awaitable[Any]]) -> None:
        try:
            value = await call()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._returned(None, error)
        else:
            self._returned(value, None)

    def _returned(self, value: Any, error: BaseException | None) -> None:
        ticket = self.effect.ticket
        if error is not None:
            self._conclude(self._raised(error))
        elif self._task is None and isawaitable(value):  # an async function in a plain wrapper
            self._await(lambda: value)
            if not self.wanted:
                self._cancel_task()
        else:
            try:
                finished = Finished(ticket, self._encode(value))
            except WouldLoseFields:  # the phase waits for other code, and runs again there
                finished = Finished(ticket, interrupted=True)
            except Exception as unfit:
                finished = Finished(ticket, error=self._failure(unfit))
            self._conclude(finished)

    def _conclude(self, finished: Finished) -> None:
        """Take the outcome for the step's own only if no stop can have brought it about."""
        executor = self._executor
        # A loop that shuts down cancels every task, and one may answer with half a result.
        was_cancelled = self._task is not None and self._task.cancelling() > 0
        failed = self._doubt_seconds is not None
        if (failed and executor.draining) or (
            (failed or was_cancelled) and executor.is_shutting_down()
        ):
            self._end(Finished(finished.ticket, error=finished.error, interrupted=True))
        elif self._doubt_seconds and self.wanted:
            if self._timer is not None:
                self._timer.cancel()
            self._doubted = finished
            self._timer = executor.loop.call_later(self._doubt_seconds, self.end_doubt)
        else:
            self._end(finished)

    def _raised(self, error: BaseException) -> Finished:
        failure = self.explain(error)
        lineage = (failure.type, *(kind.__name__ for kind in type(error).__mro__))
        return Finished(self.effect.ticket, error=failure, error_types=lineage)

    def _failure(self, error: BaseException) -> Failure:
        redact, kind, data = self._executor.redact, type(error).__name__, "null"
        message = kind
        with suppress(Exception):
            message = str(error)
        if isinstance(error, CapabilityError):
            kind = error.type or kind
            try:
                data = values.encode(error.data, "data", self._executor.limits)
                data = values.map_text(data, redact)
            except BadValue as unfit:
                message += f" ({unfit})"
        message = values.printable(redact(message)[:_MESSAGE_CHARS])
        return Failure("StepError", values.printable(str(kind)), message, data)

    def time_out(self) -> None:
        message = f"{self.effect.name} took longer than its timeout of {self.effect.timeout:g} s"
        error = Failure("TimeoutError", "TimeoutError", message)
        ticket, self._timed_out = self.effect.ticket, True
        if self.salvage is None:
            self.give_up(Finished(ticket, "null", error, (error.type,), timed_out=True))
        else:
            self.give_up(Finished(ticket, self._encode(self.salvage(error)), timed_out=True))

    def _progress(self, value: object) -> None:
        executor = self._executor
        text = values.map_text(values.encode(value, "progress", executor.limits), executor.redact)
        chunk = Progress(self.effect.ticket, text)
        if self.wanted and asyncio._get_running_loop() is executor.loop:
            self.owner.deliver(chunk)
        elif self.wanted:
            executor.threads.hand_back(partial(self.owner.deliver, chunk))

    def _end(self, finished: Finished) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.salvage = None  # it may refer back to this attempt
        reported, self.wanted = self.wanted, False
        if reported:
            self.owner.deliver(finished)
        else:
            self.owner.poke()  # a retry may have been waiting for this attempt to end
        self._executor.ended(self.effect, reported=reported)
