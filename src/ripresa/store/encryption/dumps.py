"""Makes sure that a process with keys puts no plaintext in a backup, or in a restored store."""

import time
from collections.abc import AsyncIterable, AsyncIterator

from msgspec.structs import replace

from ripresa.protocol.errors import Refused
from ripresa.store.contract import Dumped, DumpedEntry, DumpedInstance, first_version
from ripresa.store.encryption.access import new_marker, records_of, require_every_key
from ripresa.store.encryption.keys import Keyring, key_id_of
from ripresa.store.encryption.marker import MARKER_KEY, Marker
from ripresa.store.encryption.records import Records, is_bookkeeping
from ripresa.util.environment import KEYS_VARIABLE


async def encrypted(items: AsyncIterable[Dumped], keyring: Keyring) -> AsyncIterator[Dumped]:
    """Encrypt the dump of a plain store, and pass that of an encrypted store on as it is."""
    records: Records | None = None  # It is set once the dump has turned out to be a plain one.
    is_encrypted = False
    async for item in items:
        data = item.head.sealed if isinstance(item, DumpedInstance) else item.data
        if isinstance(item, DumpedInstance) and item.key == MARKER_KEY:
            require_every_key(Marker.of(item.head), keyring)
            is_encrypted = True
        elif key_id_of(data) is not None:
            is_encrypted = True
        elif not is_bookkeeping(item.key):
            if records is None:
                now = time.time()
                marker = replace(new_marker(keyring, now), has_plaintext=False)
                records = records_of(marker, keyring, keyring.ids[0])
                yield DumpedInstance(MARKER_KEY, first_version(now), marker.head(now))
            item = _encrypt(item, records)
        if is_encrypted and records is not None:
            raise Refused(
                "the data is only partly encrypted. Run `ripresa encrypt` on the store first, or"
                f" unset {KEYS_VARIABLE} to copy it as it is"
            )
        yield item


def _encrypt(item: Dumped, records: Records) -> Dumped:
    hidden = records.names.hide(item.key)
    if isinstance(item, DumpedInstance):
        return replace(item, key=hidden, head=records.encrypt_head(item.key, item.head))
    if isinstance(item, DumpedEntry):
        return replace(item, key=hidden, data=records.encrypt_entry(item.key, item.data))
    return replace(item, key=hidden, data=records.encrypt_message(item.key, item.data))
