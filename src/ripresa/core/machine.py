"""The shape that every durable thing has: a machine that takes turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Feed, Reaction
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Entry, Record
from ripresa.protocol.limits import Limits
from ripresa.protocol.messages import Address, Message, Reply, StoredMessage, Ticket
from ripresa.protocol.operations import Retry
from ripresa.protocol.values import Json


@dataclass(frozen=True, slots=True)
class Terms:
    """How a capability is to be run, unless a call says otherwise."""

    retry: Retry | None = None
    timeout: float | None = None
    at_most_once: bool = False


@dataclass(slots=True)
class Effect:
    """Work for the driver to start once the turn is committed. It ends in a `Finished`."""

    ticket: Ticket
    name: str
    args: bytes  # JSON
    timeout: float | None
    alone: bool  # it may be what keeps killing the process


class Host(Protocol):
    """All that a turn may ask of its driver. Nothing here changes the world outside."""

    @property
    def limits(self) -> Limits: ...

    @property
    def drives(self) -> bool:
        """If false, the turn only records its input, and leaves the work to another driver."""

    @property
    def adopted(self) -> bool:
        """Whether the instance has been out of this driver's hands since it was created."""

    @property
    def stopping(self) -> bool: ...

    def terms(self, capability: str) -> Terms | None:
        """None if this driver has no such capability."""

    def redact(self, text: str) -> str: ...

    def is_running(self, idempotency_key: str) -> bool:
        """Whether an attempt, even a timed-out one, still executes here. Its end brings a turn."""

    def will_report(self, ticket: Ticket) -> bool:
        """Whether this attempt's `Finished` is still to come."""

    def admit(self, effect: Effect) -> bool:
        """Reserve room to run an effect. After a refusal, room that frees up brings a turn."""

    async def artifact(self, source: str) -> Artifact: ...

    async def feed(self, artifact: Artifact, feed: Feed, transient: bool) -> Reaction | Failure:
        """Run the program on. A failure means that it used up its CPU or memory."""


@dataclass(slots=True)
class Turn:
    """One turn's output. The store commits all of it or none, and only then does any leave."""

    now: float
    host: Host
    records: list[Record] = field(default_factory=list)
    sends: list[tuple[str, StoredMessage]] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    cancels: list[Ticket] = field(default_factory=list)

    def reply(self, to: Address | None, value: Json = "null", error: Failure | None = None) -> None:
        if to is not None:
            self.sends.append((to.key, Reply(to.token, value, error)))

    def refuse(self, to: Address | None, message: str, type: str = "Refused") -> None:
        self.reply(to, error=Failure("StepError", type, message))


class Machine(Protocol):
    """An instance in memory. A turn that is not committed leaves it unusable: load it again."""

    def __init__(self, key: str, log: Sequence[Entry]) -> None: ...

    async def take(self, turn: Turn, messages: Sequence[Message]) -> None: ...

    # What the last turn left:
    head: Head | None  # None: the instance does not exist
    wake_at: float | None  # when it needs a turn even without a message
    busy: bool  # it has work under way in this driver, which must therefore keep it
    durable: bool  # if false, its effects need not wait for their commit
