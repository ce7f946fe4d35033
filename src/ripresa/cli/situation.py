"""A run's info, with the other facts that it takes to tell the user what to do next."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ripresa.protocol.errors import NotFound, RipresaError
from ripresa.protocol.instances import NO_WORKER, Wait

if TYPE_CHECKING:
    from ripresa import BlockingClient, RunInfo, Source

_DESCENDANTS = 20
_ENTITIES = 20


class Situation(NamedTuple):
    info: "RunInfo"
    awaited: "tuple[RunInfo, ...]" = ()  # The runs that it waits for, at any depth.
    source: "Source | None" = None  # It is given if the error names a line.
    can_retry: bool = False  # The run has failed, and a retry would be accepted.
    # What the entities that those runs call are waiting for, by "Class/key", if that is a worker.
    unserved: Mapping[str, Wait] = {}


def situation_of(client: "BlockingClient", info: "RunInfo") -> Situation:
    found, seen = [info], {info.id}
    for each in found:
        ids = {wait.id for wait in each.waiting_for if wait.kind == "child"} - seen
        seen |= ids
        found += infos(client, sorted(ids)[: _DESCENDANTS + 1 - len(found)])
    source = client.get(info.id).source() if info.error and info.error.place else None
    can_retry = _can_retry(client, info)
    return Situation(info, tuple(found[1:]), source, can_retry, _unserved(client, found))


def _unserved(client: "BlockingClient", runs: "list[RunInfo]") -> dict[str, Wait]:
    called = {wait.name for run in runs for wait in run.waiting_for if wait.kind == "entity"}
    found = {}
    for entity in sorted(called)[:_ENTITIES]:
        name, _, key = entity.partition("/")
        with suppress(RipresaError):  # A token may read a run, and not the entities that it calls.
            info = client.entity(name, key).info()
            for wait in info.waiting_for if info else ():
                if wait.kind == "worker" and (wait.name or wait.detail == NO_WORKER):
                    found[entity] = replace(wait, name=name)
    return found


def _can_retry(client: "BlockingClient", info: "RunInfo") -> bool:
    if info.status == "failed":
        with suppress(RipresaError):
            client.get(info.id).retry(dry_run=True)
            return True
    return False


def infos(client: "BlockingClient", ids: Iterable[str]) -> "list[RunInfo]":
    """The info of each of these runs that exists. A child may be yet to start, or pruned."""
    found = []
    for id in ids:
        with suppress(NotFound):
            found.append(client.get(id).info())
    return found
