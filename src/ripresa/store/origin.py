"""What a store knows of itself: how often it has been restored, and whether it has been moved.

That is kept in the head of one instance, which a store lacks until one of the two happens. It
holds nothing secret, so a restore can write it without a key.
"""

from typing import NamedTuple

from ripresa.protocol.instances import Head, Status, key_of
from ripresa.store.contract import ABSENT, Commit, Store, first_version

ORIGIN_KEY = key_of("store", "origin")


class StoreOrigin(NamedTuple):
    restores: int = 0  # A move does not count, since it repeats nothing.
    moved: bool = False  # Its runs go on in another store, so no worker may use this one.

    @classmethod
    def of(cls, head: Head) -> "StoreOrigin":
        return cls(head.generation, head.status == "halted")

    def head(self, now: float) -> Head:
        status: Status = "halted" if self.moved else "completed"
        return Head("origin", status, "none", now, now, generation=self.restores)


async def read_origin(store: Store) -> StoreOrigin:
    found = await store.get([ORIGIN_KEY], store.now())
    return StoreOrigin.of(found[0].head) if found else StoreOrigin()


async def write_origin(store: Store, origin: StoreOrigin) -> None:
    while True:
        now = store.now()
        found = await store.get([ORIGIN_KEY], now)
        expected = found[0].version if found else ABSENT
        version = expected + 1 if found else first_version(now)
        if all(await store.commit([Commit(ORIGIN_KEY, expected, version, origin.head(now))])):
            return
