"""The native half of `URL`, `TextEncoder` and `TextDecoder`, which `services.py` offers.

Text crosses to the prelude as JSON, so that it may hold any character, and bytes as hexadecimal.
"""

import codecs
from contextlib import suppress
from encodings import cp1252

import ada_url
from msgspec.json import decode, encode

_URL_PARTS = (
    *("href", "origin", "protocol", "username", "password", "host", "hostname", "port"),
    *("pathname", "search", "hash"),
)
# On the web, a byte that Windows-1252 leaves undefined stands for the control code of that number.
_WINDOWS_1252 = "".join(
    chr(byte) if character == "\ufffe" else character
    for byte, character in enumerate(cp1252.decoding_table)
)
_UNICODE_DECODERS = {
    "utf-8": codecs.utf_8_decode,
    "utf-16le": codecs.utf_16_le_decode,
    "utf-16be": codecs.utf_16_be_decode,
}


def url(text_and_base: str) -> str:
    try:
        return _parts(ada_url.URL(*decode(text_and_base)))
    except ValueError:
        return "null"


def changed_url(change: str) -> str:
    href, part, text = decode(change)
    changed = ada_url.URL(href)
    with suppress(ValueError):  # The standard has a setter ignore what it cannot take.
        setattr(changed, part, text)
    return _parts(changed)


def _parts(parsed: ada_url.URL) -> str:
    return _json({part: getattr(parsed, part) for part in _URL_PARTS})


def utf8(text: str) -> str:
    return str.encode(decode(text)).hex()


def decoded(digits: str, encoding: str, is_fatal: bool, is_last: bool) -> str:
    """Return the text and the number of bytes that it took, or null if a flaw is fatal."""
    data = bytes.fromhex(digits)
    if encoding not in _UNICODE_DECODERS:
        return _json([data.decode("latin-1").translate(_WINDOWS_1252), len(data)])
    try:
        errors = "strict" if is_fatal else "replace"
        return _json(list(_UNICODE_DECODERS[encoding](data, errors, is_last)))
    except UnicodeDecodeError:
        return "null"


def _json(value: object) -> str:
    return encode(value).decode()
