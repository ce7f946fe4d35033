"""Shares the store's services among the processes, by the address that Restate has for each.

Nothing here bears on safety, which comes from Restate's lock on each object. If two processes take
a service at once, one of them soon learns that it lost.
"""

import asyncio
import os
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, json

from ripresa.protocol.errors import StoreError
from ripresa.store.restate.cluster import Nodes, Rejected, refuses
from ripresa.store.restate.endpoint import FORMAT_LABEL, MIGRATING
from ripresa.store.restate.location import Location
from ripresa.store.restate.wire import FORMAT, SERVICES

T = TypeVar("T")

_READ_SECONDS = 3.0
_CHANGE_SECONDS = 10.0
_PROBE_SECONDS = 3.0
_BRIEF_PROBE_SECONDS = 0.2


class _Service(Struct):
    name: str
    revision: int = 0
    metadata: dict[str, str] = {}


class Registered(Struct):
    id: str
    services: list[_Service]
    uri: str = ""


class _Registry(Struct):
    deployments: list[Registered]


class Deployment:
    def __init__(
        self,
        location: Location,
        admin: Nodes,
        own_url: str,
        moved: Callable[[int], None],
        tell_former: Callable[[int], Awaitable[None]],
    ) -> None:
        self.own_url = own_url
        self.servers = [""] * SERVICES  # for each service, the URL of the process that has it
        self._location = location
        self._admin = admin
        self._moved = moved
        self._tell_former = tell_former
        self._lock = asyncio.Lock()
        self._repaired_at = -inf
        self._is_proven = False

    async def labels(self) -> dict[str, str] | None:
        """The labels of the store, or None if it does not exist. A newer store is refused."""
        location = self._location
        try:
            labels = (await self._read(f"/services/{location.service}", _Service)).metadata
        except Rejected as error:
            if error.status == 404:
                return None
            raise
        if not labels.get(FORMAT_LABEL, "").isdecimal():
            raise StoreError(
                f"cannot open {location}: the service {location.service} is another program's"
            )
        if int(labels[FORMAT_LABEL]) > FORMAT:
            raise StoreError(
                f"{location} has store format {labels[FORMAT_LABEL]}, and this Ripresa reads format"
                f" {FORMAT}; upgrade Ripresa"
            )
        return labels

    async def repair(self, suspect: str = "", wants_share: bool = False) -> None:
        """Learn who serves what, and take the services that nobody serves.

        A process has lost its services if it refuses connections, or if it is the `suspect` and
        does not answer Restate. With `wants_share`, also take some from whoever has most.
        """
        clock = asyncio.get_running_loop().time
        asked_at = clock()
        is_lost = bool(suspect) and suspect != self.own_url and not await self.answers(suspect)
        async with self._lock:
            if self._repaired_at > asked_at and not (is_lost or wants_share):
                return  # a repair that began after this one was asked for has done the work
            began, registry = clock(), await self.registry()
            found = [registry.get(self._location.service_of(n), []) for n in range(SERVICES)]
            others = {_server(each) for some in found for each in some} - {self.own_url}
            dead = {
                url for url in others if (is_lost and url == suspect) or await self._is_gone(url)
            }
            for number, some in enumerate(found):
                self.note(number, _server(some[-1]) if some else "")
            for number, some in enumerate(found):
                if not some or dead.intersection(map(_server, some)):
                    await self._take(number, some)
            while wants_share and (surplus := self._surplus()) is not None:
                await self._take(surplus, found[surplus], from_live=True)
            self._repaired_at = began

    def note(self, number: int, url: str) -> None:
        if self.servers[number] != url:
            self.servers[number] = url
            self._moved(number)

    async def registry(self) -> dict[str, list[Registered]]:
        """The deployments of each service, oldest first. Processes that race each make one."""
        found: dict[str, list[Registered]] = {}
        deployments = (await self._read("/deployments", _Registry)).deployments
        for each in sorted(deployments, key=lambda it: [s.revision for s in it.services]):
            for service in each.services:
                found.setdefault(service.name, []).append(each)
        return found

    async def answers(self, url: str, seconds: float = _PROBE_SECONDS) -> bool:
        """Whether Restate gets an answer from a process of this store at that URL."""
        name = self._location.service
        body = {"uri": f"{url}/{name}/{os.urandom(4).hex()}", "dry_run": True, "force": True}
        with suppress(TimeoutError, Rejected):
            async with asyncio.timeout(seconds):
                found = await self._admin.call("POST", "/deployments", _CHANGE_SECONDS, json=body)
                return any(it.name == name for it in json.decode(found, type=Registered).services)
        return False

    async def register(self, service: str, *, dry_run: bool = False) -> None:
        """Restate calls this process first, which proves its address and its key."""
        body = {"uri": self._new_uri(service), "dry_run": dry_run}
        try:
            await self._admin.call("POST", "/deployments", _CHANGE_SECONDS, json=body)
        except Rejected as error:
            if "META0003" not in str(error):
                raise
            if "401 Unauthorized" in str(error):
                raise StoreError(
                    f"cannot open {self._location}: its requests are not signed with the key that"
                    " Ripresa was given. Use the publickeyv1_... that Restate logs as it starts"
                ) from None
            raise StoreError(
                f"Restate cannot reach this process at {self.own_url}: set the URL's options"
                f" listen and advertise to an address that it can ({error})"
            ) from None
        self._is_proven = True

    async def move_here(
        self, service: str, each: Registered, migrating: bool | None = None
    ) -> None:
        """With `migrating`, also declare the service anew, with that label or without it."""
        if not self._is_proven:
            await self.register(service, dry_run=True)
        uri = self._new_uri(service) + (MIGRATING if migrating else "")
        change = {"uri": uri, "overwrite": migrating is not None}
        await self._admin.call("PATCH", f"/deployments/{each.id}", _CHANGE_SECONDS, json=change)

    async def _is_gone(self, url: str) -> bool:
        """A refusal is not enough, because the URL may be a loopback address beside Restate."""
        address = urlsplit(url)
        port = address.port or (443 if address.scheme == "https" else 80)
        is_refused = await refuses(str(address.hostname), port)
        return is_refused and not await self.answers(url, _BRIEF_PROBE_SECONDS)

    async def _take(
        self, number: int, deployments: list[Registered], from_live: bool = False
    ) -> None:
        service = self._location.service_of(number)
        await self.labels()  # a newer Ripresa may have migrated the store meanwhile
        if not deployments:
            await self.register(service)
        for each in deployments:  # an invocation stays with the one that it began on
            await self.move_here(service, each)
        if from_live:
            await self._tell_former(number)
        self.note(number, self.own_url)

    def _surplus(self) -> int | None:
        """A service of the process that has most, if that has two more than this one."""
        counts = Counter(self.servers)
        ((busiest, most),) = counts.most_common(1)
        if most < counts[self.own_url] + 2:
            return None
        return random.choice([n for n, url in enumerate(self.servers) if url == busiest])

    def _new_uri(self, service: str) -> str:
        """Restate knows a deployment by its URI, so each must be new."""
        return f"{self.own_url}/{service}/{os.urandom(4).hex()}"

    async def _read(self, path: str, shape: type[T]) -> T:
        try:
            return json.decode(await self._admin.call("GET", path, _READ_SECONDS), type=shape)
        except Rejected as error:
            if error.status >= 500 or path != "/deployments":
                raise
        except DecodeError:
            pass
        raise StoreError(f"{', '.join(self._location.admins)} is not the admin API of Restate")


def _server(deployment: Registered) -> str:
    return deployment.uri.rsplit("/", 2)[0]
