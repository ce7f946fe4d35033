"""What a client needs from the place where its requests are carried out."""

from collections.abc import AsyncGenerator
from typing import Literal, Protocol, TypeAlias, TypeVar

from ripresa.client.request import Program, Request
from ripresa.client.starting import StartRun
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.limits import Limits

T = TypeVar("T")

# A run is "stopped" once it has ended or halted. It is "stuck" then too, and also as soon as only
# outside input can move it.
Until: TypeAlias = Literal["stopped", "stuck"]


class Sender(Protocol):
    @property
    def limits(self) -> Limits: ...

    async def send(self, request: Request[T], *subject: str) -> T:
        """`subject` names what the request acts on, such as a run, or an entity and its key."""


class Transport(Sender, Protocol):
    """A new operation needs only `send`.

    The other methods are where the two transports really differ: a local runtime may drive a run
    itself and is told when it stops, while a remote client leaves the driving to the server and
    polls.
    """

    async def start(self, request: StartRun) -> str:
        """Give the run's id as soon as the run is stored."""

    async def run(self, request: StartRun) -> RunInfo:
        """Start the run, have it driven, and wait until it has stopped."""

    async def find(self, id: str, *, drive: bool) -> None:
        """Raise `NotFound` unless the run exists. With `drive`, also see that it is driven."""

    async def wait(self, id: str, until: Until) -> RunInfo: ...

    async def compile(self, program: Program) -> Artifact: ...

    def backup(self) -> AsyncGenerator[bytes, None]:
        """The bytes of a backup of the whole store."""
