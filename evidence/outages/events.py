"""What the nodes tell the witness, whose file is the record that the store is judged by."""

import time
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from evidence.crashes.witness import Failed, Witness

Input = Literal["start", "signal", "operation", "result"]


class Step(Struct, frozen=True, tag=True):
    """An attempt began."""

    node: str
    run: str
    number: int
    attempt: int
    idempotency_key: str
    seconds: float  # that it will take
    at: float = field(default_factory=time.time)


class Acknowledged(Struct, frozen=True, tag=True):
    """Nobody will send this again."""

    node: str
    input: Input
    run: str
    value: Any = None  # of a result
    at: float = field(default_factory=time.time)


class Resting(Struct, frozen=True, tag=True):
    """The node's clients have stopped."""

    node: str


class Stored(Struct, frozen=True, tag=True):
    """A run, as the store has it in the end."""

    run: str
    status: str
    result: Any
    outcomes: list[list[str]]  # of each attempt at each step
    remote_attempts: int


class Leftover(Struct, frozen=True, tag=True):
    """A remote step that is still in the store when every run has ended."""

    key: str


class Entered(Struct, frozen=True, tag=True):
    """The operations that the entities have applied, in the end."""

    names: list[str]


def witness_in(folder: Path) -> Witness:
    return Witness(folder, Step | Acknowledged | Resting | Stored | Leftover | Entered | Failed)
