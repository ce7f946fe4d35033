"""How large a message is, and how much one turn may take in or write.

A turn is committed whole, so its size bounds the worker's memory, and must stay well below what a
store accepts in one write.
"""

from msgspec import Struct
from msgspec.structs import astuple

# A turn stops taking messages at this many characters, and so does running its program's code.
TURN_CHARS = 32 << 20


def message_chars(message: Struct) -> int:
    """The length of the text in a message, in whichever of its fields that is."""
    size = 0
    for field in astuple(message):
        if isinstance(field, (str, bytes)):
            size += len(field)
        elif isinstance(field, Struct):
            size += message_chars(field)
    return size
