"""Encrypts a live store's heads and logs again, under the first key.

Nothing records how far this has got. Each ciphertext names its key, so a pass finds what is left.
"""

from contextlib import aclosing
from dataclasses import dataclass, field

from ripresa.store.contract import Commit, DumpedEntry, DumpedInstance, StoredInstance
from ripresa.store.encryption.keys import key_id_of
from ripresa.store.encryption.names import is_exposed
from ripresa.store.encryption.records import is_bookkeeping
from ripresa.store.encryption.renaming import is_snapshot, takes_turns
from ripresa.store.encryption.store import EncryptedStore

# A pass takes on at most this many instances, which bounds its memory.
_INSTANCES_IN_A_PASS = 200_000
_TRIES = 20


@dataclass(frozen=True, slots=True)
class Timer:
    """When an instance needs its next turn, as of one version. Only a dump tells this."""

    version: int
    wake_at: float | None
    held: bool


@dataclass
class Outdated:
    """The instances that have something in the clear or under another key."""

    to_rename: set[str] = field(default_factory=set)
    to_rewrite: dict[str, Timer] = field(default_factory=dict)
    with_messages: set[str] = field(default_factory=set)
    has_plaintext: bool = False

    def __len__(self) -> int:
        return len(self.to_rename) + len(self.to_rewrite) + len(self.with_messages)


async def find_outdated(store: EncryptedStore, key_id: str) -> Outdated:
    outdated, reveal = Outdated(), (await store.access.reader()).names.reveal
    timer = Timer(0, None, False)  # of the instance whose log is being read
    async with aclosing(store.dump()) as items:
        async for item in items:
            if isinstance(item, DumpedInstance):
                timer, data = Timer(item.version, item.wake_at, item.held), item.head.sealed
            else:
                data = item.data
            if key_id_of(data) == key_id or is_bookkeeping(item.key):
                continue
            outdated.has_plaintext |= key_id_of(data) is None
            if is_exposed(item.key) or is_snapshot(data):
                outdated.to_rename.add(reveal(item.key))
            elif isinstance(item, DumpedInstance | DumpedEntry):
                outdated.to_rewrite[reveal(item.key)] = timer
            else:
                outdated.with_messages.add(reveal(item.key))
            if len(outdated) >= _INSTANCES_IN_A_PASS:
                break
    return outdated


async def rewrite(store: EncryptedStore, key: str, timer: Timer) -> bool:
    """Replace an instance's head and log. False if it is gone, or workers kept committing first.

    The version stays as it is, because nothing that a worker can see changes. So the holder's next
    commit still applies, and even a transient run, which cannot be loaded again, goes on.
    """
    records = await store.access.writer()
    entries: list[bytes] = []
    start, read_to, created_at = None, 0, None
    for _ in range(_TRIES):
        found = await store.get([key], store.now())
        if not found or created_at not in (None, found[0].head.created_at):
            return False
        current, created_at, more = found[0], found[0].head.created_at, True
        # Each try reads only what is new, so that it can get in between the turns of a busy run.
        while more:
            page = await store.read(key, read_to)
            entries += [records.encrypt_entry(key, data, position) for position, data in page.rows]
            if page.rows:
                start, read_to = start or page.rows[0][0], page.rows[-1][0]
            more = page.more
        if await store.log_start(key) != start:  # The log has restarted since it was first read.
            entries, start, read_to = [], None, 0
            continue
        commit = Commit(
            records.names.hide(key),
            current.version,
            current.version,
            records.encrypt_head(key, current.head),
            entries,
            wake_at=_wake_at(current, timer),
            holder=current.holder,
            restart=True,
        )
        if all(await store.back_end.commit([commit])):
            return True
    return False


def _wake_at(current: StoredInstance, timer: Timer) -> float | None:
    """The timer to keep. If that is not known, the instance gets a turn, which sets it again."""
    if current.version == timer.version and not timer.held:
        return timer.wake_at
    return 0.0 if takes_turns(current.key) else None
