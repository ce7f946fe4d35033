"""How a worker tells of its work. An observer changes nothing, and must not raise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ripresa.protocol.journal import Entry, Record
from ripresa.protocol.messages import Ticket

if TYPE_CHECKING:
    from ripresa.worker.worker import Worker


class Witness(Protocol):
    """Sees one instance, from when it is loaded until it leaves memory."""

    async def saw(self, at: float, records: list[Record], committed: bool) -> None:
        """A turn is final, and its effects are yet to start. A transient run's commit may lag."""

    def enter(self, ticket: Ticket) -> None:
        """Called in the `contextvars` context in which this attempt will run."""


class Observer(Protocol):
    def witness(self, worker: "Worker", key: str, log: Sequence[Entry]) -> Witness:
        """`log` is the past, which another witness has seen."""
