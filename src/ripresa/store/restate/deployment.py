"""Keeping the store's service registered with Restate, at the address of a process that works."""

import asyncio
import os
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, json

from ripresa.protocol.errors import StoreError
from ripresa.store.restate.cluster import Nodes, Rejected, refuses
from ripresa.store.restate.endpoint import FORMAT_LABEL, SHARDS_LABEL
from ripresa.store.restate.location import Location
from ripresa.store.restate.wire import mismatch

T = TypeVar("T")

_READ_SECONDS = 3.0
_CHANGE_SECONDS = 10.0


class _Service(Struct):
    name: str
    metadata: dict[str, str] = {}


class _Registered(Struct):
    id: str
    services: list[_Service]
    uri: str = ""


class _Registry(Struct):
    deployments: list[_Registered]


class Deployment:
    def __init__(self, location: Location, admin: Nodes, own_url: str) -> None:
        self._location = location
        self._admin = admin
        self._own_url = own_url
        self._lock = asyncio.Lock()

    async def check_format(self) -> None:
        location = self._location
        try:
            service = await self._read(f"/services/{location.service}", _Service)
        except Rejected as error:
            if error.status == 404:
                return
            raise
        try:
            numbers = [int(service.metadata[label]) for label in (FORMAT_LABEL, SHARDS_LABEL)]
        except (KeyError, ValueError):
            raise StoreError(
                f"cannot open {location}: the service {location.service} is another program's"
            ) from None
        if reason := mismatch(*numbers):
            raise StoreError(f"{location} {reason}")

    async def repair(self, *, stuck: bool = False) -> None:
        """Register if need be, and take over from a process that is dead, or `stuck`."""
        async with self._lock:
            registry = await self._read("/deployments", _Registry)
            name = self._location.service
            # Processes that register at once each make a deployment, and Restate may use either.
            ours = [d for d in registry.deployments if any(s.name == name for s in d.services)]
            if not ours:
                await self._register(dry_run=False)
            for each in ours:
                if each.uri.startswith(f"{self._own_url}/"):
                    continue
                address = urlsplit(each.uri)
                port = address.port or (443 if address.scheme == "https" else 80)
                if stuck or await refuses(str(address.hostname), port):
                    await self.check_format()
                    await self._register(dry_run=True)
                    path, change = f"/deployments/{each.id}", {"uri": self._new_uri()}
                    await self._admin.call("PATCH", path, _CHANGE_SECONDS, json=change)

    async def _register(self, *, dry_run: bool) -> None:
        """Restate calls this process first, which proves its address and its key."""
        body = {"uri": self._new_uri(), "dry_run": dry_run}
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
                f"Restate cannot reach this process at {self._own_url}: set the URL's options"
                f" listen and advertise to an address that it can ({error})"
            ) from None

    def _new_uri(self) -> str:
        """Restate knows a deployment by its URI, and another store may have had this address."""
        return f"{self._own_url}/{os.urandom(4).hex()}"

    async def _read(self, path: str, shape: type[T]) -> T:
        try:
            return json.decode(await self._admin.call("GET", path, _READ_SECONDS), type=shape)
        except Rejected as error:
            if error.status >= 500 or path != "/deployments":
                raise
        except DecodeError:
            pass
        raise StoreError(f"{', '.join(self._location.admins)} is not the admin API of Restate")
