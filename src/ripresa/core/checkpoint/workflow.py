"""A workflow: a name, and the versions published under it. A version never changes.

An app's workflow is deployed instead. Each source and policy that an app has had for it is a
*build*, and a build is newer than those that the store saw before it.

- The latest version is the newest build that a live worker serves. So an old worker that restarts
  changes nothing, and a rollback takes effect when the last newer worker has gone.
- A process that does not serve makes its build the latest only if no live worker has any.
- A child gets the latest build that was in one app with its parent's source. That source holds the
  child's signature and models, so the params and the result fit.
"""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct, json

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import Published, Turn
from ripresa.protocol import values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Deploy, Message, Publish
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

    @property
    def published(self) -> Published:
        return Published(self.source, self.policies, self.interface)


class Publication(Struct, frozen=True):
    """The outcome of publishing, with the difference from the manifest of the version before."""

    name: str
    version: int
    source: str
    new: bool  # This is false if the latest version was already the same.
    added: dict[str, list[str]]
    removed: dict[str, list[str]]


def build_id(source: str, policies: tuple[Policy, ...]) -> str:
    return sha256(json.encode((source, policies), order="sorted")).hexdigest()[:32]


class Workflow(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self.versions: Table[Version] = self.table("versions", Version)
        # By id, in the order in which they first came.
        self.builds: Table[Published] = self.table("builds", Published)
        # For the source of each parent, the ids of the builds that were in an app with it.
        self._built_with: Table[tuple[str, ...]] = self.table("built_with", tuple[str, ...])

    @property
    def latest(self) -> Version | None:
        return self.versions.get(str(len(self.versions)))

    def child_for(self, parent: str) -> Published | None:
        """The code that a run of the source `parent` gets when it spawns this workflow."""
        fitting = self._built_with.get(parent)
        for version in reversed(list(self.versions.values())):
            if fitting is None or build_id(version.source, version.policies) in fitting:
                return version.published
        return self.builds[fitting[-1]] if fitting else None

    def receive(self, turn: Turn, message: Message) -> None:
        match message:
            case Publish():
                self._publish(turn, message)
            case Deploy():
                self._deploy(turn, message)
            case _:
                self.unexpected(turn, message)

    def _publish(self, turn: Turn, message: Publish) -> None:
        last = self.latest
        if last and message.publisher not in ("", last.publisher):
            turn.refuse(message.reply_to, taken(last), "Forbidden")
            return
        new = self._make_latest(turn, message, message.publisher)
        before, after = last.manifest if last else Manifest(), message.manifest
        added, removed = beyond(after, before), beyond(before, after)
        outcome = Publication(self.name, len(self.versions), message.source, new, added, removed)
        turn.reply(message.reply_to, values.encode(outcome))

    def _deploy(self, turn: Turn, message: Deploy) -> None:
        last, own = self.latest, build_id(message.source, message.policies)
        was_published = last and build_id(last.source, last.policies) not in self.builds
        if own not in self.builds:
            self.builds[own] = Published(message.source, message.policies, message.interface)
        for parent in message.parents:
            if own not in (fitting := self._built_with.get(parent, ())):
                self._built_with[parent] = (*fitting, own)
        order = list(self.builds)
        newer = order[order.index(own) + 1 :]
        gives_way = any(each in newer or not message.serves for each in message.live)
        displaced = None
        if last is None or not (gives_way or message.parents):
            is_new = self._make_latest(turn, message, "")
            if is_new and last and was_published:
                displaced = last.publisher or "the operator"
        turn.reply(message.reply_to, values.encode(displaced))

    def _make_latest(self, turn: Turn, message: Publish | Deploy, publisher: str) -> bool:
        """Add a version, unless the latest is the same. Say whether one was added."""
        last, number = self.latest, len(self.versions) + 1
        content = message.source, message.policies, publisher
        if last and (last.source, last.policies, last.publisher) == content:
            return False
        self.versions[str(number)] = Version(
            self.name,
            number,
            message.source,
            message.manifest,
            turn.now,
            message.policies,
            publisher,
            message.interface,
        )
        return True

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
        for section in manifest.sections()
    }
    return {section: names for section, names in sections.items() if names}
