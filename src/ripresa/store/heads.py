"""Encodes an instance's head for storage, with a checksum, and decodes it again."""

import msgspec

from ripresa.protocol.checksums import sealed, unsealed
from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Head).decode


def encode_head(head: Head) -> bytes:
    return sealed(_encode(head))


def wait_kinds(head: Head) -> list[str]:
    """The kinds of thing that an instance waits for, which `Query.waiting_for` filters on."""
    return sorted({wait.kind for wait in head.waiting_for})


def decode_head(data: bytes, key: str) -> Head:
    try:
        return _decode(unsealed(data))
    except msgspec.DecodeError as error:
        raise StoreError(f"the head of {key} is damaged: {error}") from None
