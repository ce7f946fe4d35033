"""What one instance's turns see of this worker."""

from typing import TYPE_CHECKING

from ripresa.core.turn import Admission, CallOptions, Effect, Published
from ripresa.guests.errors import Exhausted
from ripresa.guests.pool import Conversation
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Feed, Reaction
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Ticket
from ripresa.store.contract import ABSENT
from ripresa.worker import logs, workflows

if TYPE_CHECKING:
    from ripresa.worker.actor import Actor
    from ripresa.worker.worker import Worker


class Overtaken(Exception):
    """Another worker has moved the instance since this one loaded it."""


class ActorHost:
    def __init__(self, worker: "Worker", owner: "Actor") -> None:
        self.limits = worker.limits
        self.policies = worker.settings.policies
        self.deploys = worker.interfaces
        self.adopted = False
        # Attempts that were started here, and whose end is not committed yet.
        self.reporting: dict[Ticket, None] = {}
        self._worker = worker
        self._owner = owner
        self._artifact: Artifact | None = None
        self._session: Conversation | None = None

    @property
    def drives(self) -> bool:
        return self._worker.drives(self._owner.key)

    @property
    def stopping(self) -> bool:
        return self._worker.stopping

    def options(self, capability: str) -> CallOptions | None:
        found = self._worker.executor.handlers.get(capability)
        return None if found is None else found.options

    def admission(self, workflow: str) -> Admission | None:
        return self._worker.settings.admissions.get(workflow)

    def redact(self, text: str) -> str:
        return self._worker.executor.redact(text)

    def is_running(self, idempotency_key: str) -> bool:
        return self._worker.executor.follow(self._owner, idempotency_key)

    def will_report(self, ticket: Ticket) -> bool:
        return ticket in self.reporting

    def admit(self, effect: Effect) -> bool:
        return not self._worker.stopping and self._worker.executor.admit(self._owner, effect)

    async def journal(self) -> list[Entry]:
        worker, key = self._worker, self._owner.key
        journal = await logs.whole(worker.store, key)
        found = await worker.store.get([key], worker.clock())
        if self._owner.version != (found[0].version if found else ABSENT):
            raise Overtaken
        return journal if found else []  # or it came and went meanwhile

    async def resolve(self, workflow: str) -> Published | None:
        version = await workflows.find(self._worker.store, workflow, self._worker.clock())
        if version is None:
            return None
        return Published(version.source, version.policies, version.interface)

    async def artifact(self, source: str) -> Artifact:
        if self._artifact is None or self._artifact.hash != source:
            self._artifact = await self._worker.artifacts.get(source)
        return self._artifact

    async def feed(
        self, artifact: Artifact, feed: Feed, tenant: str, isolated: bool
    ) -> Reaction | Failure:
        if self._session is None or self._session.artifact is not artifact:
            self.drop_guest()
            self._session = self._worker.guests.open(artifact, tenant=tenant, isolated=isolated)
        try:
            return await self._session.send(feed, alone=self._worker.working == 1)
        except Exhausted as exhausted:
            return exhausted.failure

    def drop_guest(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def close(self) -> None:
        self.drop_guest()
        while self.reporting:
            self._worker.executor.cancel(self.reporting.popitem()[0])
