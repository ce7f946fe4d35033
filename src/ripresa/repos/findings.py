"""Reviews and their findings, which are stored in one entity for each repo and commit."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import msgspec

from ripresa.core.checkpoint import entity
from ripresa.protocol.instances import entity_key
from ripresa.protocol.reviews import Finding as Finding
from ripresa.protocol.reviews import Review as Review
from ripresa.protocol.values import Json
from ripresa.repos.mirror import digest
from ripresa.store.contract import Store
from ripresa.worker import logs
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import Ask

ENTITY = "ripresa.reviews"


class Reviews:
    reviews: list[Review] = []  # noqa: RUF012 (each entity gets a copy)

    def add(self, review: Review) -> None:
        if all(each.step != review.step for each in self.reviews):
            self.reviews.append(review)

    def all(self) -> list[Review]:
        return self.reviews


@dataclass
class _State:
    reviews: list[Review] | None = None


def handler() -> EntityClass:
    return EntityClass(ENTITY, Reviews)


def approves(findings: Iterable[Finding]) -> bool:
    return all(finding.severity != "error" for finding in findings)


def record(then: str, repo: str, sha: str, review: Review) -> Ask:
    """The step that stores a review. A phase returns it, to go on with the phase `then`."""
    call = {"name": ENTITY, "key": _key(repo, sha), "operation": "add"}
    return Ask(then, "call_entity", {**call, "args": {"review": asdict(review)}}, raises=True)


def instance_key(repo: str, sha: str) -> str:
    return entity_key(ENTITY, _key(repo, sha))


async def reviews_of(store: Store, repo: str, sha: str) -> list[Review]:
    """The reviews of a commit, oldest first. `sha` is the commit's full id."""
    key = instance_key(repo, sha)
    return reviews_in(entity.EntityInstance(key, await logs.whole(store, key)).state)


def reviews_in(state: Json) -> list[Review]:
    """The reviews in the stored state of one entity, oldest first."""
    return msgspec.json.decode(state, type=_State).reviews or []


def _key(repo: str, sha: str) -> str:
    return f"{digest(repo):.12}-{sha}"
