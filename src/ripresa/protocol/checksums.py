"""Stored bytes end in their CRC-32, so that damage is never taken for data.

Every format must keep this checksum, so that data in a newer format can be told from damaged data.
"""

from zlib import crc32

from msgspec import DecodeError

_SIZE = 4


def sealed(data: bytes) -> bytes:
    """Append the checksum."""
    return data + crc32(data).to_bytes(_SIZE)


def unsealed(data: object) -> bytes:
    """Verify and remove the checksum."""
    # Damage can also change the type of a column's value.
    if isinstance(data, bytes) and crc32(body := data[:-_SIZE]).to_bytes(_SIZE) == data[-_SIZE:]:
        return body
    raise DecodeError("its checksum is wrong")
