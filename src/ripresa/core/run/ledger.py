"""What every part of a run's turn works through: it writes a record and applies it, in one move."""

from dataclasses import dataclass

from msgspec.structs import replace

from ripresa.core.machine import Turn
from ripresa.core.run.state import RunState, Step
from ripresa.protocol.errors import Failure
from ripresa.protocol.instances import Status
from ripresa.protocol.journal import Abandoned, Ended, Halted, Record, Settled
from ripresa.protocol.values import Json

CANCELLED = Failure("Cancelled", "Cancelled", "the run was cancelled")


@dataclass(slots=True)
class Ledger:
    state: RunState
    turn: Turn

    @property
    def stopped(self) -> bool:
        return self.state.ended is not None or self.state.halted is not None

    def record(self, record: Record) -> None:
        self.turn.records.append(record)
        self.state.apply(record, self.turn.now)

    def settle(self, step: Step, value: Json = "null", error: Failure | None = None) -> None:
        self.record(Settled(step.request.step, value, error))

    def abandon(self, step: Step) -> None:
        self._let_go(step)
        self.record(Abandoned(step.request.step))

    def end(self, status: Status, value: Json = "null", error: Failure | None = None) -> None:
        if self.state.cancelling:
            status, value = "cancelled", "null"
            error = error or CANCELLED
        for step in self.state.pending.values():
            self._let_go(step)
        self.record(Ended(status, value, error))

    def fail(self, type: str, message: str, place: str = "") -> None:
        self.end("failed", error=Failure("Error", type, message, place=place))

    def exceed(self, limit: str, what: str, place: str = "") -> None:
        """A limit ends the run, since a program that could catch it could go on for ever."""
        bound = getattr(self.turn.host.limits, limit)
        self.fail("LimitExceeded", f"{what}: the limit {limit} is {bound:,}", place)

    def halt(self, error: Failure) -> None:
        """Stop and keep everything, for a person to repair; or end, if nobody will."""
        error = replace(error, message=self.turn.host.redact(error.message))
        if self.state.cancelling or self.state.transient:
            self.end("failed", error=error)
        else:
            self.record(Halted(error))

    def _let_go(self, step: Step) -> None:
        if step.request.step in self.state.running:
            self.turn.cancels.append(self.state.ticket(step))
