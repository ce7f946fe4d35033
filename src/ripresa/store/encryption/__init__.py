"""Encryption, as a layer that wraps any store.

`store` is the layer for a process that has keys, and `keyless` the one for a process that has none.
Both watch the `marker`, which says what keys the store is under. `keys` has the cipher, `records`
applies it to heads, entries and messages, and `names` hides the keys of instances. `renaming` and
`rewriting` bring old data under the current key, and `positions` hides that from a log's readers.
`dumps` is for backups.

Only `keyless` and `marker` are imported when no keys are set.
"""

import os
from collections.abc import AsyncIterable
from typing import TYPE_CHECKING

from ripresa.store.contract import Dumped, Store
from ripresa.store.encryption.keyless import KeylessStore
from ripresa.util.environment import KEYS_VARIABLE

if TYPE_CHECKING:
    from ripresa.store.encryption.keys import Keyring


def keyring_from_environment() -> "Keyring | None":
    if (text := os.environ.get(KEYS_VARIABLE)) is None:
        return None
    from ripresa.store.encryption.keys import Keyring

    return Keyring(text)


def under_keys(items: AsyncIterable[Dumped]) -> AsyncIterable[Dumped]:
    """A dump that has no plaintext if keys are set, and otherwise the dump as it is."""
    if (keyring := keyring_from_environment()) is None:
        return items
    from ripresa.store.encryption.dumps import encrypted

    return encrypted(items, keyring)


async def with_keys(back_end: Store, keyring: "Keyring | None") -> Store:
    """Wrap an open store. If it needs a key that is missing, close it and raise `MissingKey`."""
    try:
        if keyring is None:
            return await KeylessStore.open(back_end)
        from ripresa.store.encryption.store import EncryptedStore

        return await EncryptedStore.open(back_end, keyring)
    except BaseException:
        await back_end.close()
        raise
