"""The shape that every durable thing has: a machine that takes turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from ripresa.protocol.artifact import Artifact, Manifest
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Feed, Reaction
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Entry, Record
from ripresa.protocol.limits import Limits
from ripresa.protocol.messages import (
    Address,
    Message,
    Quota,
    Reply,
    Start,
    StoredMessage,
    Ticket,
    Timetable,
)
from ripresa.protocol.operations import Retry
from ripresa.protocol.policy import Policy
from ripresa.protocol.values import Json

# How soon an instance that needs code that its driver lacks is offered to the others.
REOFFER_SECONDS = 10.0


class MachineEntry(Protocol):
    """How to start one machine of the app. Each method makes its argument name that machine."""

    def start(self, start: Start) -> Start: ...

    def schedule(self, timetable: Timetable) -> Timetable: ...


@dataclass(frozen=True, slots=True)
class CallOptions:
    """How a capability is to be run, unless a call says otherwise."""

    retry: Retry | None = None
    timeout: float | None = None
    at_most_once: bool = False
    quota: Quota | None = None
    machine: MachineEntry | None = None  # A call starts this machine, in place of an effect.
    operations: frozenset[str] = frozenset()  # of an entity


@dataclass(frozen=True, slots=True)
class Admission:
    """How many runs of a workflow may be under way: in all, and for each value of one param."""

    concurrency: int | None = None
    key: str | None = None
    per_key: int = 1


class Effect(Struct, gc=False):
    """Work for the driver to start once the turn is committed. It ends in a `Finished`."""

    ticket: Ticket
    name: str
    args: bytes  # JSON
    timeout: float | None
    alone: bool  # it may be what keeps killing the process


class Comparison(Protocol):
    """This driver's app, against the interfaces that a run or a message came with."""

    def had(self, name: str) -> bool:
        """Whether one of the interfaces may have offered this."""

    def misfit(self, name: str, args: bytes | str = "{}", checked: bool = False) -> str | None:
        """Why a call has to wait for another driver. None if it fits, or if it never fitted.

        The arguments are `checked` if their sender has validated them.
        """

    def mistake(self, name: str, args: bytes | str) -> str | None:
        """What is wrong with arguments that this driver refuses, and that never fitted."""


class Deploys(Protocol):
    """What lets a turn tell a program's mistake from a difference between versions of the app."""

    async def keep(self, manifest: Manifest) -> str:
        """Store what this driver's app offers of a manifest, and give that interface's digest."""

    async def compare(self, digests: tuple[str, ...]) -> Comparison: ...

    def state_misfit(self, handler: str, state: bytes | str) -> str | None:
        """Why this driver's class cannot load the stored state of an entity or a machine."""


class Published(NamedTuple):
    """One version of a workflow."""

    source: str
    policies: tuple[Policy, ...]
    interface: str


class Host(Protocol):
    """All that a turn may ask of its driver. Nothing here changes the world outside."""

    @property
    def limits(self) -> Limits: ...

    @property
    def policies(self) -> tuple[Policy, ...]:
        """What the operator allows now."""

    @property
    def deploys(self) -> Deploys: ...

    @property
    def drives(self) -> bool:
        """If false, the turn only records its input, and leaves the work to another driver."""

    @property
    def adopted(self) -> bool:
        """Whether the instance has been out of this driver's hands since it was created."""

    @property
    def stopping(self) -> bool: ...

    def options(self, capability: str) -> CallOptions | None:
        """None if this driver has no such capability."""

    def admission(self, workflow: str) -> Admission | None: ...

    def redact(self, text: str) -> str: ...

    def is_running(self, idempotency_key: str) -> bool:
        """Whether an attempt, even a timed-out one, still executes here. Its end brings a turn."""

    def will_report(self, ticket: Ticket) -> bool:
        """Whether this attempt's `Finished` is still to come."""

    def admit(self, effect: Effect) -> bool:
        """Reserve room to run an effect. After a refusal, room that frees up brings a turn."""

    async def journal(self) -> list[Entry]:
        """The instance's own log, as last committed."""

    async def resolve(self, workflow: str) -> Published | None:
        """Look up "name" or "name@version"."""

    async def artifact(self, source: str) -> Artifact: ...

    async def feed(
        self, artifact: Artifact, feed: Feed, tenant: str, isolated: bool
    ) -> Reaction | Failure:
        """Run the program on. A failure means that it used up its CPU or memory.

        Only runs of one `tenant` share a process, and an `isolated` run shares none.
        """


def oversize(size: int, host: Host) -> str | None:
    """Why a stored value has to wait for another driver: it was accepted under a wider limit."""
    most = host.limits.value_bytes
    return f"it has a value of {size:,} bytes, and value_bytes is {most:,}" if size > most else None


class Turn(Struct):
    """One turn's output. The store commits all of it or none, and only then does any leave."""

    now: float
    host: Host
    records: list[Record] = field(default_factory=list)
    sends: list[tuple[str, StoredMessage]] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    cancels: list[Ticket] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # instances that must move for this one to
    restart: bool = False  # `records` replaces the log

    def send(self, key: str, message: StoredMessage) -> None:
        self.sends.append((key, message))

    def ask(self, key: str, message: StoredMessage) -> None:
        """Send to an instance that has to act on the message, and not merely record it."""
        self.send(key, message)
        self.needs.append(key)

    def reply(self, to: Address | None, value: Json = "null", error: Failure | None = None) -> None:
        if to is not None:
            self.send(to.key, Reply(to.token, value, error))

    def refuse(self, to: Address | None, message: str, type: str = "Refused") -> None:
        self.reply(to, error=Failure("StepError", type, message))


class Instance(Protocol):
    """An instance in memory. A turn that is not committed leaves it unusable: load it again."""

    async def take(self, turn: Turn, mail: Sequence[Message]) -> None: ...

    def peers(self) -> list[str]:
        """The instances that it is waiting for."""

    # What the last turn left:
    head: Head | None  # None: the instance does not exist
    wake_at: float | None  # when it needs a turn even without a message
    busy: bool  # it has work under way in this driver, which must therefore keep it
    durable: bool  # if false, its effects need not wait for their commit
