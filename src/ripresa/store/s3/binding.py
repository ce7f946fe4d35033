"""Patches SlateDB's generated binding to copy a value to Rust all at once.

The binding copies bytes one by one in a Python loop, so a large value would block the event loop
for many seconds. The patch uses private names, which is why the `s3` extra pins SlateDB's version.
"""

import ctypes
from typing import Any

from slatedb.uniffi._slatedb_uniffi import slatedb as generated


def _lower(value: bytes) -> Any:
    framed = len(value).to_bytes(4) + value
    buffer = generated._UniffiRustBuffer.alloc(len(framed))
    ctypes.memmove(buffer.data, framed, len(framed))
    buffer.len = len(framed)
    return buffer


def copy_bytes_at_once() -> None:
    generated._UniffiFfiConverterBytes.lower = staticmethod(_lower)
