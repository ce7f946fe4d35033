"""Keeps the label whose values take turns in the store, for processes that were not told of it.

A run's group is written by whichever process starts it. A web process that lacked the setting would
otherwise put the runs of all tenants in one group.
"""

from ripresa.protocol.instances import Head, key_of
from ripresa.store.contract import ABSENT, Commit, Store, first_version

_KEY = key_of("store", "fair_by")


async def read_fair_by(store: Store, now: float) -> str:
    found = await store.get([_KEY], now)
    return found[0].head.phase if found else ""


async def write_fair_by(store: Store, now: float, label: str) -> None:
    """If another worker writes at the same moment, its label may be the one that stays."""
    found = await store.get([_KEY], now)
    if label != (found[0].head.phase if found else ""):
        expected = found[0].version if found else ABSENT
        version = expected + 1 if found else first_version(now)
        head = Head("fair_by", "completed", "none", now, now, phase=label)
        await store.commit([Commit(_KEY, expected, version, head)])
