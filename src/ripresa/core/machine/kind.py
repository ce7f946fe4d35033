"""How a run of a machine differs from a run of a program."""

from msgspec.structs import replace

from ripresa.core.machine.phases import Phases
from ripresa.core.run import checks, generations, misfits
from ripresa.core.run.context import TurnContext
from ripresa.core.run.kind import Code, RunKind
from ripresa.core.run.state import RunState
from ripresa.core.run.step import PendingStep
from ripresa.core.turn import Host, Turn, oversize
from ripresa.protocol.checkpoints import builtin_handler
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Feed, Reaction, Request
from ripresa.protocol.instances import Tier
from ripresa.protocol.interfaces import offer_name
from ripresa.protocol.journal import Started
from ripresa.protocol.messages import Start
from ripresa.protocol.operations import CallCapability, Operation, Sleep
from ripresa.protocol.policy import Policy


class MachineKind(RunKind):
    # A phase is given only the current state, whose size `misfit` checks before the phase.
    passes_values_on = False

    async def first_record(self, turn: Turn, start: Start) -> Started:
        started = generations.first_record(start, "", start.policies, start.interfaces)
        return replace(started, first_phase=start.first_phase)

    def has_same_code(self, state: RunState, start: Start) -> bool:
        return start.workflow == state.started.workflow

    async def open(self, state: RunState, host: Host, source: str) -> Code:
        return _MachineCode(state.started)

    def tier(self, state: RunState) -> Tier:
        return "checkpoint"

    async def capabilities(self, state: RunState, host: Host) -> tuple[str, ...]:
        return (state.started.workflow,)

    async def is_attached(self, state: RunState, host: Host) -> bool:
        """A machine cannot be detached from the run that calls it."""
        return True

    def error_for_watchers(self, error: Failure) -> Failure:
        # A machine has its caller ask for approvals, so a rejection is the caller's own.
        return error.passed_on("Rejected" if error.kind == "Rejected" else "StepError")


class _MachineCode(Code):
    """A machine is the app's own code, so no manifest or policy binds its steps.

    Policy has its say when the machine is called, and over the steps that its caller takes for it.
    """

    def __init__(self, started: Started) -> None:
        self.manifest = None
        self._machine = started.workflow
        self._phases = Phases(started)
        self._state_loads = False  # This worker's class is known to load the state.
        self._last_step: PendingStep | None = None

    async def feed(self, feed: Feed) -> Reaction:
        return self._phases.feed(feed)

    async def new_interface(self, context: TurnContext) -> str:
        """A phase is given the state, and that is checked against the class itself."""
        return ""

    def check(self, context: TurnContext, request: Request, operation: Operation) -> float | None:
        return checks.end_of_sleep(context, operation) if isinstance(operation, Sleep) else None

    def policies(self, context: TurnContext) -> tuple[Policy, ...]:
        return ()

    def misfit(self, context: TurnContext, step: PendingStep) -> str | None:
        # A phase withdraws its attempt if it finds that its class cannot load the state. And one
        # that ran on another worker may have left a state of another version.
        if step.withdrawn or (self._last_step is not None and self._last_step.is_remote):
            self._state_loads = False
        is_phase = self._phases.is_phase(step.handler)
        self._last_step = step if is_phase else self._last_step
        misfit = misfits.unmet_need(context, step)
        if misfit is None and is_phase and not self._state_loads:
            misfit = self._state_misfit(context, step)
            self._state_loads = misfit is None
        return misfit

    def arguments(self, call: CallCapability) -> bytes:
        """The state is added only here, so that the journal need not hold a copy for each phase."""
        return self._phases.arguments() if self._phases.is_phase(call.name) else bytes(call.args)

    def _state_misfit(self, context: TurnContext, step: PendingStep) -> str | None:
        assert context.comparison is not None
        call, host = self._phases.call, context.turn.host
        # A built-in machine's state also takes in answers, so it may be too large under any limit.
        is_built_in = self._machine.startswith(builtin_handler(""))
        if not is_built_in and (misfit := oversize(len(call.state), host)):
            return misfit
        # Params may have been wrong from the start, which is the caller's error and no reason to
        # wait. Any later state was written by a phase, so some version of the app can load it.
        if call.from_params:
            name = offer_name("capabilities", self._machine)
            return context.comparison.misfit(name, bytes(call.state))
        return host.deploys.state_misfit(step.handler, bytes(call.state))
