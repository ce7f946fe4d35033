"""Tells which workers are alive, from the roster of leases that one of the shards keeps."""

import asyncio
import os
from collections.abc import Collection
from functools import cache
from math import inf
from pathlib import Path

from ripresa.store.contract import LEASE_SECONDS
from ripresa.store.restate import wire
from ripresa.store.restate.cluster import refuses
from ripresa.store.restate.link import Link
from ripresa.store.restate.wire import FIRST_SHARD, Lease

_FRESH_SECONDS = 1.0
# After an outage every lease has run out. The others get this long to renew theirs.
_GRACE_SECONDS = LEASE_SECONDS / 3
_FORGOTTEN_AFTER_SECONDS = 86_400.0


class Presence:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._clock = asyncio.get_running_loop().time
        self._own: set[str] = set()
        self._read_at = -inf
        self.roster: dict[str, Lease] = {}

    async def renew(self, worker: str, now: float) -> None:
        self._own.add(worker)
        await self._set(worker, Lease(now, _computer(), self._link.endpoint.address))
        for other, lease in list(self.roster.items()):
            if now > lease.renewed_at + _FORGOTTEN_AFTER_SECONDS or await self._died(other, lease):
                await self.leave(other)

    async def prolong(self, worker: str, now: float) -> None:
        if worker in self._own:
            lease = Lease(now, _computer(), self._link.endpoint.address)
            await Link(self._link.location).tell_once(FIRST_SHARD, wire.SetLease(worker, lease))

    async def leave(self, worker: str) -> None:
        self._own.discard(worker)
        await self._set(worker, None)

    async def live(self, now: float) -> list[str]:
        await self._read()
        workers = set(self.roster)
        return list(workers - await self.dead_among(workers, now))

    async def dead_among(self, workers: Collection[str], now: float) -> set[str]:
        """The dead ones among these workers. A lapsed lease is checked against a fresh roster."""
        others = [each for each in workers if each not in self._own]
        if any(self._has_lapsed(each, now) for each in others) or (
            others and self._clock() > self._read_at + _FRESH_SECONDS
        ):
            await self._read()
        roster = self.roster
        lapsed = {each for each in workers if self._has_lapsed(each, now)}
        return lapsed | {w for w in others if w in roster and await self._died(w, roster[w])}

    def _has_lapsed(self, worker: str, now: float) -> bool:
        if (lease := self.roster.get(worker)) is None:
            return True
        in_grace = self._clock() < self._link.troubled_at + _GRACE_SECONDS
        return now >= lease.renewed_at + LEASE_SECONDS and not in_grace

    async def _died(self, worker: str, lease: Lease) -> bool:
        """Whether the worker ran on this computer, and nothing listens at its address any more.

        A refused connection to another computer proves nothing, since a firewall could refuse it.
        """
        is_near = worker not in self._own and lease.computer == _computer()
        host, port = lease.address
        return is_near and (
            lease.address == self._link.endpoint.address  # this process has replaced it
            or await refuses({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
        )

    async def _set(self, worker: str, lease: Lease | None) -> None:
        await self._link.ask(FIRST_SHARD, wire.SetLease(worker, lease), type(None))
        await self._read()

    async def _read(self) -> None:
        self.roster = await self._link.ask(FIRST_SHARD, wire.Roster(), dict[str, Lease])
        self._read_at = self._clock()


@cache
def _computer() -> str:
    """An id that is the same for processes that share a loopback interface."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return os.urandom(8).hex()
