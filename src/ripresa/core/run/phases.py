"""A machine as a run. It needs no guest: each phase is a step whose result says what comes next.

A result holds the phase's edits to the state, so recovery is the last snapshot with the edits
since, and no code of the machine's. A snapshot is a new generation whose params are the state.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ripresa.core.run.context import CANCELLED
from ripresa.core.run.state import HOUSEKEEPING
from ripresa.protocol import values
from ripresa.protocol.checkpoints import PhaseCall, Transition, phase_handler
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import (
    Begin,
    Command,
    Completion,
    Event,
    Feed,
    Note,
    Raise,
    Reaction,
    Request,
    Return,
)
from ripresa.protocol.journal import Started
from ripresa.protocol.patches import patched

# A snapshot is taken when the edits outweigh the last one, so all of them together stay linear.
_SLACK_CHARS = 64 << 10
_PHASE_CHARS = 256
_MOST_PHASES = 10_000

_decode_transition = msgspec.json.Decoder(Transition).decode


class _Snapshot(Struct):
    phase: str
    state: Any


def _explained(error: Failure) -> dict[str, Any]:
    return {"type": error.type, "message": error.message, "data": values.decode(error.data)}


class Phases:
    """Speaks the host API, as a guest would."""

    def __init__(self, started: Started) -> None:
        self._machine = started.workflow
        self._from_snapshot = started.carried is not None
        self._first_phase = started.first_phase
        self._now = _Snapshot(started.first_phase, None)
        self._steps = 0
        self._room = 0
        self._pause: Literal["sleep", "question"] | None = None  # between two phases
        self._raises = False  # of the question
        self.fits = False  # this driver's class is known to load the state

    @property
    def in_phase(self) -> bool:
        return self._pause is None

    async def __call__(self, feed: Feed) -> Reaction:
        said = [command for event in feed.events for command in self._react(event)]
        heard = [each for each in said if not (feed.quiet and isinstance(each, Note))]
        return Reaction(heard, len(feed.events))

    @property
    def current(self) -> str:
        """The phase that runs now, or after the pause."""
        return self._now.phase

    @property
    def call(self) -> PhaseCall:
        state = msgspec.Raw(msgspec.json.encode(self._now.state))
        return PhaseCall(state, self._steps == 1 and not self._from_snapshot)

    def arguments(self) -> bytes:
        return msgspec.json.encode(self.call)

    def _react(self, event: Event) -> list[Command]:
        if isinstance(event, Begin):
            self._steps, self._pause, self._room = 0, None, len(event.params) + _SLACK_CHARS
            if self._from_snapshot:
                self._now = msgspec.json.decode(event.params, type=_Snapshot)
            else:
                self._now = _Snapshot(self._first_phase, values.decode(event.params))
            return self._enter()
        if not isinstance(event, Completion):
            return [Raise(CANCELLED)]
        if self._pause == "question" and not (event.error and self._raises):
            error = event.error and _explained(event.error)
            self._now.state["answer"] = {"value": values.decode(event.value), "error": error}
            self._room -= len(event.value) + _PHASE_CHARS
        elif event.error is not None:
            return [Raise(replace(event.error, step=event.key))]
        if self._pause is not None:
            self._pause = None
            return self._enter()
        transition = _decode_transition(event.value)
        if transition.next is None:
            return [Return(bytes(transition.result).decode())]
        self._now = _Snapshot(transition.next, patched(self._now.state, transition.edits))
        self._room -= len(event.value) + _PHASE_CHARS
        if question := transition.question:
            self._pause, self._raises = "question", question.raises
            return [self._request(question.op, question.input)]
        if transition.after is None:
            return self._enter()
        self._pause = "sleep"
        return [self._request("sleep", {"duration": transition.after})]

    def _enter(self) -> list[Command]:
        if self._room < 0 or self._steps >= _MOST_PHASES:
            return [self._request("continue_as_new", {"params": self._now})]
        name = phase_handler(self._machine, self._now.phase)
        return [Note("phase", self._now.phase), self._request("call", {"name": name})]

    def _request(self, op: str, fields: object) -> Request:
        self._steps += 1
        key = f"{HOUSEKEEPING}{self._steps}/{self._now.phase}"
        return Request(key, op, msgspec.json.encode(fields).decode(), "")
