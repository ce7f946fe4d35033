"""The bytes of a backup file. All numbers are big-endian.

    opening   "Ripresa backup\\n", and the format (2 bytes)
    blocks    each has its length (8 bytes), and then that many bytes in zlib's format
    summary   the fields of `BackupInfo`
    closing   "End of backup\\n", and the SHA-256 of all the bytes before the digest

Every format must keep the opening and the closing, so that a newer file can be told from a damaged
one. `contents.py` says what a block holds.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from hashlib import sha256
from typing import BinaryIO

from msgspec.structs import astuple

from ripresa.protocol.backups import BackupInfo
from ripresa.protocol.errors import Refused

BACKUP_FORMAT = 1

_MAGIC = b"Ripresa backup\n"
_END = b"End of backup\n"
_OPENING = struct.Struct(f">{len(_MAGIC)}sH")
_LENGTH = struct.Struct(">Q")
_SUMMARY = struct.Struct(">d?QQ")
_CLOSING = struct.Struct(f">{len(_END)}s{sha256().digest_size}s")

# Higher levels take twice the time, and save a few percent of the size.
_COMPRESSION_LEVEL = 3
_READ_BYTES = 1 << 20


class Encoder:
    """Gives the parts of one file. They must be asked for, and written, in order."""

    def __init__(self) -> None:
        self._digest = sha256()

    def opening(self) -> bytes:
        return self._hashed(_OPENING.pack(_MAGIC, BACKUP_FORMAT))

    def block(self, data: bytes) -> bytes:
        compressed = zlib.compress(data, _COMPRESSION_LEVEL)
        return self._hashed(_LENGTH.pack(len(compressed)) + compressed)

    def closing(self, info: BackupInfo) -> bytes:
        return self._hashed(_SUMMARY.pack(*astuple(info)) + _END) + self._digest.digest()

    def _hashed(self, data: bytes) -> bytes:
        self._digest.update(data)
        return data


def verify(file: BinaryIO, name: str) -> BackupInfo:
    """Read the whole file. Raises `Refused` unless it is a complete backup in a known format."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    opening = file.read(_OPENING.size)
    if not (opening and _MAGIC.startswith(opening[: len(_MAGIC)])):
        raise Refused(f"{name} is not a Ripresa backup: `ripresa backup` did not write it")
    file.seek(max(size - _CLOSING.size, 0))
    closing = file.read()
    if size < _OPENING.size + _CLOSING.size or not closing.startswith(_END):
        raise Refused(f"{name} is cut short, or damaged at its end")
    _, expected = _CLOSING.unpack(closing)
    if _digest_of(file, size - len(expected)) != expected:
        raise Refused(f"{name} is damaged: its checksum is wrong")
    _, found = _OPENING.unpack(opening)
    if found != BACKUP_FORMAT:
        raise Refused(
            f"{name} has backup format {found}, and this Ripresa reads format {BACKUP_FORMAT};"
            " upgrade Ripresa"
        )
    file.seek(size - _CLOSING.size - _SUMMARY.size)
    return BackupInfo(*_SUMMARY.unpack(file.read(_SUMMARY.size)))


def blocks(file: BinaryIO, name: str) -> Iterator[bytes]:
    """The blocks of a file that has passed `verify`."""
    end = file.seek(-_CLOSING.size - _SUMMARY.size, os.SEEK_END)
    file.seek(_OPENING.size)
    try:
        while (left := end - file.tell()) > 0:
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            yield zlib.decompress(file.read(min(length, left)))
    except (struct.error, zlib.error) as error:
        raise Refused(f"{name} is damaged, or changed while it was read: {error}") from None


def _digest_of(file: BinaryIO, length: int) -> bytes:
    digest = sha256()
    file.seek(0)
    for start in range(0, length, _READ_BYTES):
        digest.update(file.read(min(_READ_BYTES, length - start)))
    return digest.digest()
