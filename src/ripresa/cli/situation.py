"""A run's info, with the other facts that it takes to tell the user what to do next."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ripresa.protocol.errors import NotFound, RipresaError

if TYPE_CHECKING:
    from ripresa import BlockingClient, RunInfo, Source

_DESCENDANTS = 20


class Situation(NamedTuple):
    info: "RunInfo"
    awaited: "tuple[RunInfo, ...]" = ()  # The runs that it waits for, at any depth.
    source: "Source | None" = None  # It is given if the error names a line.
    can_retry: bool = False  # The run has failed, and a retry would be accepted.


def situation_of(client: "BlockingClient", info: "RunInfo") -> Situation:
    found, seen = [info], {info.id}
    for each in found:
        ids = {wait.id for wait in each.waiting_for if wait.kind == "child"} - seen
        seen |= ids
        found += infos(client, sorted(ids)[: _DESCENDANTS + 1 - len(found)])
    source = client.get(info.id).source() if info.error and info.error.place else None
    return Situation(info, tuple(found[1:]), source, _can_retry(client, info))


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
