"""Everything that a program can ask of `ctx`, defined once.

The compiler, both guests and the core read this table. An operation's fields are its parameters:
the first `positional` of them are passed in order, and the rest in a last object or as keywords.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Raw, Struct

from ripresa.protocol.durations import Duration, Moment

# How a guest carries an operation out.
#   step:   it sends a `Request`, and the program waits for the `Completion`.
#   local:  it answers by itself, at once; never awaited.
#   note:   it sends a `Note` and goes on; never awaited.
#   scopes: it runs the program's own functions, each in a new scope.
Mode = Literal["step", "local", "note", "scopes"]

# The sections of a manifest that name what an operation touches.
Section = Literal["capabilities", "roles", "repos", "knowledge", "entities", "workflows", "signals"]

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Positive = Annotated[int, Meta(ge=1)]

NULL = Raw(b"null")
NO_FIELDS = Raw(b"{}")

OPERATIONS: dict[str, type["Operation"]] = {}
PROPERTIES = ("params", "run_id")


class Operation(Struct, frozen=True, forbid_unknown_fields=True):
    op: ClassVar[str]
    mode: ClassVar[Mode] = "step"
    positional: ClassVar[int] = 0
    # Fields that name something in the manifest. The first is the target in a call site.
    targets: ClassVar[dict[str, Section]] = {}
    # It can outlast a process, so a transient run refuses it.
    parks: ClassVar[bool] = False
    # The field that carries the program's data. With the target, it is what replay must match.
    payload: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "op" in vars(cls):
            OPERATIONS[cls.op] = cls


class Retry(Struct, frozen=True, forbid_unknown_fields=True):
    """`attempts` counts the first one. The pause starts at `backoff` and doubles each time.

    It stops growing at `max_backoff`: by default five minutes, or `backoff` if that is longer.
    """

    attempts: Positive = 3
    backoff: Duration = 1.0
    on: tuple[str, ...] | None = None
    never: tuple[str, ...] = ()
    max_backoff: Duration | None = None


class Call(Operation, frozen=True):
    """Call a capability."""

    op = "call"
    positional = 2
    targets: ClassVar[dict[str, Section]] = {"name": "capabilities"}
    payload = "args"

    name: Name
    args: Raw = NO_FIELDS
    retry: Retry | None = None
    timeout: Duration | None = None
    key: Name | None = None


class Sleep(Operation, frozen=True):
    """Wait for a duration, or until a moment."""

    op = "sleep"
    positional = 1

    duration: Duration | None = None
    until: Moment | None = None


class Now(Operation, frozen=True):
    """Epoch seconds at the last completion; the same on replay."""

    op = "now"
    mode = "local"


class Uuid(Operation, frozen=True):
    """A version 4 UUID as text; the same on replay."""

    op = "uuid"
    mode = "local"


class Random(Operation, frozen=True):
    """A number in [0, 1); the same on replay."""

    op = "random"
    mode = "local"


class Log(Operation, frozen=True):
    """Add a line to the run's log."""

    op = "log"
    mode = "note"
    positional = 1

    text: Any


class SetStatus(Operation, frozen=True):
    """Publish a value that describes the run's progress."""

    op = "set_status"
    mode = "note"
    positional = 1

    value: Any


class Phase(Operation, frozen=True):
    """Name the part of the program that starts here."""

    op = "phase"
    mode = "note"
    positional = 1

    name: Name


class Parallel(Operation, frozen=True):
    """Run a list or a mapping of functions as concurrent branches."""

    op = "parallel"
    mode = "scopes"
    positional = 1

    fns: Any
    limit: Positive | None = None
    settle: bool = False


class Map(Operation, frozen=True):
    """Run a function on each item, as concurrent branches."""

    op = "map"
    mode = "scopes"
    positional = 2

    items: Any
    fn: Any
    limit: Positive | None = None
    settle: bool = False


class Race(Operation, frozen=True):
    """Give the result of the first branch to end, and cancel the rest."""

    op = "race"
    mode = "scopes"
    positional = 1

    fns: Any
