"""A workflow: a name, and the versions published under it. A version never changes."""

from collections.abc import Sequence

from msgspec import Struct

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import Turn
from ripresa.protocol import values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Message, Publish
from ripresa.protocol.policy import Policy


class Version(Struct, frozen=True):
    name: str
    version: int  # Versions count from 1.
    source: str  # The hash of the source.
    manifest: Manifest
    published_at: float
    # The publisher's policies, which bind every run of this version.
    policies: tuple[Policy, ...] = ()
    publisher: str = ""  # This is empty for the operator.
    interface: str = ""  # The digest of what the app offered the program when it was published.


class Publication(Struct, frozen=True):
    """The outcome of publishing, with the difference from the manifest of the version before."""

    name: str
    version: int
    source: str
    new: bool  # This is false if the latest version was already the same.
    added: dict[str, list[str]]
    removed: dict[str, list[str]]


class Workflow(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self.versions: Table[Version] = self.table("versions", Version)

    @property
    def latest(self) -> Version | None:
        return self.versions.get(str(len(self.versions)))

    def receive(self, turn: Turn, message: Message) -> None:
        if not isinstance(message, Publish):
            self.unexpected(turn, message)
            return
        last = self.latest
        if last and message.publisher not in ("", last.publisher):
            turn.refuse(message.reply_to, taken(last), "Forbidden")
            return
        content = message.source, message.policies, message.publisher
        new = last is None or (last.source, last.policies, last.publisher) != content
        number = len(self.versions) + new
        if new:
            self.versions[str(number)] = Version(
                self.name,
                number,
                message.source,
                message.manifest,
                turn.now,
                message.policies,
                message.publisher,
                message.interface,
            )
        before, after = last.manifest if last else Manifest(), message.manifest
        outcome = Publication(
            self.name, number, message.source, new, beyond(after, before), beyond(before, after)
        )
        turn.reply(message.reply_to, values.encode(outcome))

    def advance(self, turn: Turn) -> None:
        pass

    def describe(self) -> Head | None:
        latest = self.latest
        return (
            None if latest is None else self.make_head("completed", summary=values.encode(latest))
        )


def taken(version: Version) -> str:
    """The reason to give someone else who tries to publish under this name."""
    return f"the workflow {version.name!r} belongs to {version.publisher or 'the operator'}"


def beyond(manifest: Manifest, other: Manifest) -> dict[str, list[str]]:
    """The names that `manifest` has and `other` lacks, by section."""
    sections = {
        section: sorted(set(getattr(manifest, section)) - set(getattr(other, section)))
        for section in Manifest.__struct_fields__
    }
    return {section: names for section, names in sections.items() if names}
