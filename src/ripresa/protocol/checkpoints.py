"""What passes between the core and the host's code for entities and machines, as JSON."""

from dataclasses import dataclass

from msgspec import Raw, Struct

from ripresa.protocol.errors import Failure
from ripresa.protocol.operations import NULL
from ripresa.protocol.patches import Edit
from ripresa.protocol.values import Json

# Entities with such names are the host's own, and no program may use them.
BUILT_IN_ENTITY = "ripresa."
# A conversation. Its state has the `run_id` that it belongs to.
SESSION_ENTITY = f"{BUILT_IN_ENTITY}session"


def entity_handler(entity: str) -> str:
    """Handlers share a table with capabilities, under names that no capability can have."""
    return f"entity#{entity}"


def phase_handler(machine: str, phase: str) -> str:
    return f"{machine}#{phase}"


def builtin_handler(name: str) -> str:
    """Of a hosted operation, or of a machine that one of them calls."""
    return f"#{name}"


@dataclass(frozen=True)
class Origin:
    """What a built-in handler learns of the run whose operation it carries out."""

    run_id: str
    birth: str  # the run's incarnation, under the name that stored states have for it
    step: str  # the idempotency key of the operation
    at: float
    deny_paths: list[str]
    approve_paths: list[str]
    require_review: bool


class Question(Struct, frozen=True):
    """A step to take between two phases. The next finds its outcome in the field `answer`."""

    op: str
    input: Raw
    raises: bool = False  # its error is the machine's own, and no phase hears of it


class EntityCall(Struct, array_like=True):
    id: str  # its idempotency key
    op: str
    args: Json


class Batch(Struct, array_like=True):
    key: str
    state: Json
    calls: list[EntityCall]


class EntitySignal(Struct, array_like=True):
    entity: str
    key: str
    op: str
    args: Json


class CallOutcome(Struct, array_like=True):
    value: Json = "null"
    error: Failure | None = None
    signals: list[EntitySignal] = []


class BatchOutcome(Struct, array_like=True):
    """Of the first calls of a batch, and at least one. The rest have not run."""

    state: Json
    calls: list[CallOutcome]


class PhaseCall(Struct, array_like=True):
    state: Raw
    from_params: bool  # no phase has run yet, so the state is as a caller gave it


class Transition(Struct, omit_defaults=True):
    """What a phase did: how it changed the state, and which phase is next or what the result is."""

    edits: list[Edit] = []
    next: str | None = None
    after: float | None = None  # seconds to wait before it
    result: Raw = NULL
    question: Question | None = None
