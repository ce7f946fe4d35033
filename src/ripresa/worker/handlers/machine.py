"""A machine's class: each declared phase is a method that changes the state and names the next."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from ripresa.core.machine import Terms
from ripresa.protocol import values
from ripresa.protocol.checkpoints import PhaseCall, Transition
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits
from ripresa.protocol.patches import diff
from ripresa.worker.handlers.base import Bound, Caller, is_async
from ripresa.worker.handlers.shapes import BadDefinition, Signature, StateShape

_decode_call = msgspec.json.Decoder(PhaseCall).decode


@dataclass(frozen=True, slots=True)
class Next:
    """From a phase: go on to this one, after a durable pause. A bare name goes on at once."""

    phase: str
    after: Duration | None = None


@dataclass(frozen=True, slots=True)
class Done:
    """From a phase: the machine has finished, with this result."""

    result: Any = None


class UndeclaredPhase(Refused):
    pass


class MachineClass:
    def __init__(self, name: str, kind: type, phases: Sequence[str]) -> None:
        self.name = name
        self.kind = kind
        self.phases = tuple(phases)
        self.shape = StateShape(name, kind)
        if isinstance(phases, str) or not phases:
            raise BadDefinition(f"{name} needs a list of phases, with the one that starts it first")
        for phase in phases:
            if not inspect.isfunction(getattr(kind, phase, None)):
                raise BadDefinition(f"{name} declares the phase {phase!r}, and has no such method")


class Phase:
    def __init__(self, machine: MachineClass, phase: str, terms: Terms) -> None:
        self.machine = machine
        self.terms = terms
        self._name = f"{machine.name}.{phase}"
        self._method = getattr(machine.kind, phase)
        self._signature = Signature(self._name, self._method, is_method=True)
        self.is_async = is_async(self._method)

    def bind(self, args: bytes, caller: Caller) -> Bound:
        call, shape = _decode_call(args), self.machine.shape
        state = bytes(call.state)
        instance = shape.begin(state) if call.from_params else shape.load(state)
        arguments = self._signature.parse("{}")
        if name := self._signature.context_parameter:
            arguments[name] = caller.context()
        encode = partial(self._transition, state, instance, list(vars(instance)), caller.limits)
        return partial(self._method, instance, **arguments), encode

    def _transition(
        self, before: bytes, instance: Any, known: list[str], limits: Limits, said: object
    ) -> values.Json:
        if isinstance(said, Done):
            result = values.encode(said.result, f"the result of {self._name}: result", limits)
            return msgspec.json.encode(Transition(result=msgspec.Raw(result))).decode()
        following = said if isinstance(said, Next) else Next(said)  # type: ignore[arg-type]
        if following.phase not in self.machine.phases:
            raise UndeclaredPhase(
                f"{self._name} returned {following.phase!r:.60}, which is not a declared phase;"
                f" return one of {', '.join(self.machine.phases)}, or Done(result)"
            )
        after = None if following.after is None else seconds(following.after)
        # Written again as the core would write it, so that only real changes count as edits.
        now = msgspec.json.encode(values.decode(self.machine.shape.dump(instance, known, limits)))
        return msgspec.json.encode(Transition(diff(before, now), following.phase, after)).decode()
