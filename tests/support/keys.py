"""Keys for tests of encryption, and ways to see what a store holds underneath."""

import asyncio
import base64
import subprocess
from contextlib import aclosing
from pathlib import Path

from ripresa.store.contract import DumpedInstance
from ripresa.store.encryption import with_keys
from ripresa.store.encryption.keys import Keyring, key_id_of
from ripresa.store.locations import open_store
from services.base import BIN

OLD, NEW, OTHER = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3))


def id_of(key):
    return Keyring(key).ids[0]


async def open_with(location, *keys):
    return await with_keys(
        await open_store(str(location)), Keyring(",".join(keys)) if keys else None
    )


def encrypt(world):
    """Do what `ripresa encrypt` does, with the keys that are set now."""
    with world.client() as runtime:
        return runtime.encrypt()


def dump(location):
    async def do():
        store = await open_store(str(location))
        try:
            async with aclosing(store.dump()) as items:
                return [item async for item in items]
        finally:
            await store.close()

    return asyncio.run(do())


def keys_in_use(location):
    """The ids of the keys that the stored data is under, with None for plaintext."""
    items = [item for item in dump(location) if not item.key.startswith("store/")]
    return {
        key_id_of(it.head.sealed if isinstance(it, DumpedInstance) else it.data) for it in items
    }


def raw_bytes(location):
    """All that someone who stole the store would have."""
    if isinstance(location, Path):
        # Another process reads the files, since closing one here would drop SQLite's locks on it.
        files = [each for each in location.parent.glob(f"{location.name}*") if each.is_file()]
        return subprocess.check_output(["cat", *files])
    if location.startswith("postgresql://"):
        url, _, schema = location.partition("?schema=")
        return subprocess.check_output([BIN / "pg_dump", "--schema", schema, url])
    if location.startswith("s3://"):
        from ripresa.store.s3.bucket import Bucket

        objects = Bucket(location).for_objects()
        paths = [each["path"] for each in objects.list().collect()]
        return b"".join(bytes(objects.get(path).bytes()) for path in paths)
    return repr(dump(location)).encode()


def found_in(data, canaries):
    """A dump of Postgres has its values in hexadecimal."""
    return {it for it in canaries if it.encode() in data or it.encode().hex().encode() in data}
