"""Hides the text that a store has to compare: the keys of some instances, and indexed values.

Equal text must give equal output, and must go on doing so when the keys rotate. So this has a key
of its own, which is made once for each store and kept in its marker.
"""

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from ripresa.protocol.errors import StoreError

_CIPHER_KEY_BYTES = 64
_DIGEST_KEY_BYTES = 32
# The key of an entity or a queue can hold a param's value. That of a source or an interface is a
# hash, which would confirm a guess at the content.
_HIDDEN_KINDS = ("entity/", "queue/", "source/", "interface/")
# No plain name begins with this, and it sorts before them all. A search goes from high keys to
# low, so an instance that is renamed during a search cannot slip in behind its cursor.
_MARK = "!"


def new_naming_key() -> bytes:
    return os.urandom(_CIPHER_KEY_BYTES + _DIGEST_KEY_BYTES)


def is_of_hidden_kind(key: str) -> bool:
    return key.startswith(_HIDDEN_KINDS)


def is_exposed(stored_key: str) -> bool:
    """Whether a key in the store is still in the clear, although its kind is hidden."""
    return is_of_hidden_kind(stored_key) and not stored_key.partition("/")[2].startswith(_MARK)


class Names:
    def __init__(self, naming_key: bytes) -> None:
        self._cipher = AESSIV(naming_key[:_CIPHER_KEY_BYTES])
        self._digest_key = naming_key[_CIPHER_KEY_BYTES:]

    def hide(self, key: str) -> str:
        """The key under which an instance is stored."""
        if not is_of_hidden_kind(key):
            return key
        kind, _, name = key.partition("/")
        hidden = self._cipher.encrypt(name.encode(), [kind.encode()])
        return f"{kind}/{_MARK}{urlsafe_b64encode(hidden).decode()}"

    def reveal(self, stored_key: str) -> str:
        kind, _, name = stored_key.partition("/")
        if not (is_of_hidden_kind(stored_key) and name.startswith(_MARK)):
            return stored_key
        try:
            revealed = self._cipher.decrypt(urlsafe_b64decode(name[1:]), [kind.encode()])
        except (InvalidTag, ValueError):
            raise StoreError(f"the key {stored_key} is damaged, or is another store's") from None
        return f"{kind}/{revealed.decode()}"

    def digest(self, purpose: str, text: str) -> str:
        """Stands for text that the store only compares. It cannot be turned back."""
        message = f"{len(purpose)}:{purpose}{text}".encode()
        return hmac.digest(self._digest_key, message, "sha256")[:16].hex()


class ClearNames(Names):
    """The names of a store that is not encrypted yet."""

    def __init__(self) -> None:
        pass

    def hide(self, key: str) -> str:
        return key

    def digest(self, purpose: str, text: str) -> str:
        return text
