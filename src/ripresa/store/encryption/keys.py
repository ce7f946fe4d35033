"""The keys in `RIPRESA_KEYS`, and the cipher that uses them.

A ciphertext is a prefix, the id of its key, a random nonce, and the output of AES-256-GCM-SIV.
Plain GCM allows only 2^32 random nonces under one key, which a busy store would reach in days.
"""

import base64
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from ripresa.protocol.errors import MissingKey, Refused, StoreError
from ripresa.util.environment import KEYS_VARIABLE

_KEY_BYTES = 32
# Plain entries and messages are MessagePack, which never uses the first of these two bytes. The
# second is the number of the format.
_PREFIX = b"\xc1\x01"
_ID_END = len(_PREFIX) + 4
_NONCE_BYTES = 12
_NONCE_END = _ID_END + _NONCE_BYTES


def key_id_of(data: bytes) -> str | None:
    """The id of the key that encrypted the data, or None if it is plaintext."""
    return data[len(_PREFIX) : _ID_END].hex() if data.startswith(_PREFIX) else None


class Keyring:
    def __init__(self, text: str) -> None:
        self.secrets = [each.strip() for each in text.split(",")]
        self._ciphers: dict[str, AESGCMSIV] = {}
        for number, secret in enumerate(self.secrets, 1):
            key = _decode(secret, number)
            id = hmac.digest(key, b"ripresa key id", "sha256")[: _ID_END - len(_PREFIX)].hex()
            self._ciphers[id] = AESGCMSIV(hmac.digest(key, b"ripresa records", "sha256"))
        self.ids = list(self._ciphers)

    def encrypt(self, id: str, data: bytes, place: str) -> bytes:
        """`place` says what the data is and whose it is. It will decrypt only as that."""
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = self._ciphers[id].encrypt(nonce, data, place.encode())
        return b"".join((_PREFIX, bytes.fromhex(id), nonce, encrypted))

    def decrypt(self, data: bytes, place: str) -> bytes:
        id = data[len(_PREFIX) : _ID_END].hex()
        if (cipher := self._ciphers.get(id)) is None:
            raise MissingKey(f"{place} is encrypted with the key {id}, which {KEYS_VARIABLE} lacks")
        try:
            return cipher.decrypt(data[_ID_END:_NONCE_END], data[_NONCE_END:], place.encode())
        except (InvalidTag, ValueError):
            raise StoreError(f"{place} is damaged, or was copied from another place") from None


def _decode(secret: str, number: int) -> bytes:
    """The error never quotes the text, which may be a real key with one character wrong."""
    try:
        key = base64.b64decode(secret, validate=True)
    except ValueError:
        problem = "is not base64"
    else:
        if len(key) == _KEY_BYTES:
            return key
        problem = f"has {len(key)} bytes" if key else "is empty"
    raise Refused(
        f"key {number} of {KEYS_VARIABLE} {problem}. Give base64 keys of {_KEY_BYTES} bytes,"
        f" separated by commas; `openssl rand -base64 {_KEY_BYTES}` makes one"
    )
