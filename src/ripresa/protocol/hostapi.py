"""The host API: what a host and a guest say to each other, in any language.

The host feeds a run *events*. The guest takes them one at a time, runs the program until it can go
no further, and answers with the *commands* that it gave on the way. Given the same events in the
same order, a guest gives the same commands: that is all there is to replay.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from ripresa.protocol.artifact import SecondParameter
from ripresa.protocol.errors import Failure
from ripresa.protocol.values import Json

HOST_API_VERSION = 1

Inquiry: TypeAlias = Literal["params", "schema"]


class _Message(Struct, array_like=True, gc=False):
    pass


class OldStep(_Message):
    """A step that the journal holds under a key of the old format."""

    key: str
    op: str
    target: str
    digest: bytes


class Original(_Message):
    """A run that this one was forked from, and the keys of the steps that were copied from it."""

    run_id: str
    seed: str
    keys: list[str]


class Begin(_Message, tag="begin"):
    """Always the first event: run the program from the top, with fresh globals."""

    run_id: str
    params: Json
    seed: str  # `uuid` and `random` derive from it, the scope, and a count within the scope
    at: float
    transient: bool
    old_steps: tuple[OldStep, ...] = ()  # in journal order; the guest gives them these keys again
    # The run was started by release 0.1.0, which left an optional second parameter at its default.
    keeps_default: bool = False
    # In place of running a program with typed params, only check them, or return their schema.
    inquiry: Inquiry | None = None
    # Oldest first. The program has the id and seed of the first whose steps it has not all asked
    # for, and only then its own.
    inherited: tuple[Original, ...] = ()
    # This is a copy of the run, made to answer one `Query`. It is kept past the program's end.
    is_copy: bool = False


def takes_params(parameter: SecondParameter, params: Json, keeps_default: bool = False) -> bool:
    """Whether the entry function is given these params. `{}` stands for none."""
    if parameter == "optional":
        return params != "{}" and not keeps_default
    return parameter == "required"


class Completion(_Message, tag="completion"):
    """The step with this key gave `value`, or raises `error`."""

    key: str
    at: float
    value: Json = "null"
    error: Failure | None = None


class Cancel(_Message, tag="cancel"):
    """Abandon every pending step and raise `Cancelled` from it. Later steps are clean-up."""

    at: float


class Query(_Message, tag="query"):
    """The last event of a copy: call the function that `ctx.query` was given under this name.

    The guest answers with `Return`, `Raise` or `UnknownQuery`.
    """

    name: str
    args: Json


Event: TypeAlias = Begin | Completion | Cancel | Query


class Request(_Message, tag="request"):
    """Start a step. The host checks `input`, and completes the step with an error if it is bad."""

    key: str  # unique in the run: as `step_keys.py` describes, or the caller's own key
    op: str
    input: Json  # an object with the fields of the operation that the program gave
    place: str  # "file:line"
    lock: str = ""  # key of the `lock` step whose critical section this is in
    # Keys of abandoned steps that this one cleans up after. It starts once they have stopped.
    after: tuple[str, ...] = ()


class Abandon(_Message, tag="abandon"):
    """The program no longer waits for this step."""

    key: str


class Note(_Message, tag="note"):
    """An operation that needs no answer: `log` and `phase` carry text, and the others JSON."""

    op: str
    text: str


class Unexpected(_Message, tag="unexpected"):
    """A completion came for a step that is not pending: abandoned, or never requested."""

    key: str


class Return(_Message, tag="return"):
    value: Json


class Raise(_Message, tag="raise"):
    error: Failure


class Halt(_Message, tag="halt"):
    """A step's result does not fit the type that the program declares, so it cannot go on."""

    problem: str
    place: str


class UnknownQuery(_Message, tag="unknown_query"):
    """The program has not defined the query that was asked for. It has defined these."""

    names: list[str]


Command: TypeAlias = Request | Abandon | Note | Unexpected | Return | Raise | Halt | UnknownQuery


class Feed(_Message):
    events: list[Event]
    quiet: int = 0  # this many leading events are a replay, so the guest drops their notes


class Reaction(_Message):
    commands: list[Command]
    taken: int  # a guest with much to say stops early, and is fed the other events again
