"""The keys of instances, and the head that summarises each one.

A key is a kind and a name, as in "run/order-7".
"""

import re
from typing import Literal

from msgspec import Struct

from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.run_options import RunOptions
from ripresa.protocol.spending import Spending
from ripresa.protocol.values import Json

Kind = Literal[
    "run",
    "entity",
    "step",  # A step that a run has routed to another worker.
    "notice",  # What an `on_finish` hook has yet to be told of a run.
    "queue",
    "tree",
    "schedule",
    "workflow",
    "source",
    "interface",
    "worker",
    "token",
    "store",  # What the store keeps about itself.
]
# How an instance recovers: not at all, from its saved state, or by replaying its journal.
Tier = Literal["none", "checkpoint", "replay"]
Status = Literal["pending", "running", "waiting", "halted", "completed", "failed", "cancelled"]
WaitKind = Literal[
    "step",
    "retry",
    "timer",
    "signal",
    "request",
    "approval",
    "child",
    "entity",
    "lock",
    "queue",
    "worker",
    "repair",
]

FINISHED: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})
# The kinds of room that a run can have as its `Head.needs`: see `worker/intake.py`. Each has a
# space, so that it is not the name of a handler.
START = "room to start"
THREAD = "a free thread"
TASK = "a free task"

_NAME = re.compile(r"\w[\w.:@+=~-]{0,199}")


def key_of(kind: Kind, name: str) -> str:
    return f"{kind}/{name}"


def entity_key(entity: str, key: str | int) -> str:
    """An integer key names the same entity as its digits do."""
    text = str(key) if type(key) is int else key
    if not (isinstance(text, str) and 0 < len(text) <= 200 and text.isprintable()):
        raise Refused(f"{key!r:.80} is not an entity key: use an integer, or 1 to 200 characters")
    return key_of("entity", f"{checked_name(entity, 'entity name')}/{text}")


def package_offer(package: str) -> str:
    """The `Head.needs` of a run that only a worker with this package can drive."""
    return f"the package {package}"


def schedule_offer(schedule: str) -> str:
    """The `Head.needs` of a schedule that ticks only on a worker whose app declares it."""
    return f"the schedule {schedule}"


def kind_of(key: str) -> str:
    return key.partition("/")[0]


def name_of(key: str) -> str:
    return key.partition("/")[2]


def worker_of(key: str) -> str:
    """The worker that an inbox belongs to. Its key is "worker/ID", or begins with "worker/ID/"."""
    return name_of(key).partition("/")[0]


def checked_name(name: object, what: str) -> str:
    """Return a valid name. The rules let it go into a command or a URL without any quoting."""
    if isinstance(name, str) and _NAME.fullmatch(name):
        return name
    raise Refused(
        f"{name!r:.80} is not a valid {what}: use 1 to 200 letters, digits and _ . : @ + = ~ -,"
        " starting with a letter or digit"
    )


# The `detail` of a wait for a worker, if none has the handler in any version.
NO_WORKER = "no live worker offers it"


class Wait(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that an unfinished instance waits for."""

    kind: WaitKind
    name: str = ""
    step: str = ""
    until: float | None = None
    attempt: int = 0
    detail: str = ""
    id: str = ""  # of the approval, or of the other run
    remote: bool = False  # the step runs on, or is queued for, any worker that offers it


class Head(Struct, frozen=True, array_like=True, gc=False):
    """The summary that is stored beside a log, for listing and polling. The log is the truth."""

    name: str
    status: Status
    tier: Tier
    created_at: float
    updated_at: float
    steps: int = 0
    waiting_for: tuple[Wait, ...] = ()
    error: Failure | None = None
    summary: Json = "null"  # depends on the kind; for a run, it is the custom status
    phase: str = ""
    parent: str = ""
    generation: int = 0
    cancelling: bool = False
    source: str = ""  # the hash of the source that the run is using now
    options: RunOptions | None = None  # Only a run has them, and release 0.1.0 left them out.
    # The next three decide which worker may claim the instance, and when. See `Store.claim`.
    priority: int = 0  # Higher goes first. It fits in 64 bits, with its sign.
    group: str = ""  # Groups take turns. If this is empty, the group is `name`.
    needs: str = ""  # If this is not empty, only a worker that offers it may claim the instance.
    labels: dict[str, str] = {}  # `Query.labels` finds the instance by these.
    sealed: bytes = b""  # What an encryption layer took out of the other fields.
    spending: dict[str, Spending] | None = None  # What a task has spent on models, under its role.
