"""What the checks share: the storage under test, the lists of checks, and a few helpers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head
from ripresa.store.contract import (
    Commit,
    Page,
    Store,
)


@dataclass(frozen=True)
class Backend:
    """The storage under test. It must be empty when a check begins."""

    open: Callable[[], Awaitable[Store]]  # each call gives another connection to the same data
    sabotage: Callable[[], Awaitable[None]]  # breaks the storage under the open connections


Check: TypeAlias = Callable[[Store, Backend], Awaitable[None]]

CHECKS: list[Check] = []
SHARING_CHECKS: list[Check] = []

NOW = 1_800_000_000.0
HEAD = Head("w", "running", "replay", NOW, NOW)
KEY, OTHER = "run/r", "run/other"


def verify(promise: Check, backend: Backend) -> None:
    """Raises `AssertionError` if the store breaks the promise that this check is named for."""

    async def run() -> None:
        store = await backend.open()
        try:
            await promise(store, backend)
        finally:
            with suppress(StoreError):  # the check may have closed or sabotaged it
                await store.close()

    asyncio.run(run())


def check(function: Check) -> Check:
    CHECKS.append(function)
    return function


def sharing_check(function: Check) -> Check:
    SHARING_CHECKS.append(function)
    return function


async def commit_to(store: Store, expected: int, key: str = KEY, **parts: Any) -> bool:
    """Commit from version `expected` to the next one, and return whether the commit applied."""
    commit = Commit(key, expected, expected + 1, **{"head": HEAD, **parts})
    (applied,) = await store.commit([commit])
    return applied


def data_of(page: Page) -> list[bytes]:
    return [data for _, data in page.rows]


def positions_of(page: Page) -> list[int]:
    return [position for position, _ in page.rows]


async def snapshot_of(store: Store) -> list[object]:
    """All that a commit in these checks could change, to compare before and after."""
    pages = [await store.read(KEY), await store.inbox(KEY), await store.inbox(OTHER)]
    return [await store.get([KEY], NOW), *pages]


async def claimed_by(store: Store, worker: str, now: float = NOW, **options: Any) -> list[str]:
    await store.renew(worker, now)
    return sorted(await store.claim(worker, now, **{"limit": 100, **options}))


async def holder_of(store: Store, now: float = NOW) -> str | None:
    return (await store.get([KEY], now))[0].holder
