"""Edits of a file's bytes that keep each line's number, and helpers for making them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from tree_sitter import Node

from ripresa.compiler.text import Shift

_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


class Edit(NamedTuple):
    """Blanks a range, and writes a text with no line break over the start of it."""

    start: int
    end: int
    text: str = ""


class Problem(NamedTuple):
    """Something that programs may not use."""

    node: Node
    message: str
    fix: str


# What a rule gives for its node, in source order. A node among them is visited in its turn.
Pieces: TypeAlias = Iterator[Node | Edit | Problem]


def blanked(data: bytes | bytearray) -> bytes:
    return bytes(data).translate(_BLANKS)


def erase(node: Node, text: str = "") -> Edit:
    return Edit(node.start_byte, node.end_byte, text)


def insert(at: int, text: str) -> Edit:
    return Edit(at, at, text)


def parts_of(node: Node) -> list[Node]:
    """The named children, without comments."""
    return [child for child in node.named_children if not child.is_extra]


def apply(data: bytes, edits: Iterable[Edit]) -> tuple[bytes, list[Shift]]:
    """Edits that start at the same byte are made in the order given."""
    output, shifts, position = bytearray(), [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit.start):
        output += data[position:start]
        blanks, written = blanked(data[start:end]), text.encode()
        covered = min(len(written), len(blanks.partition(b"\n")[0]))
        if covered < len(written):
            here = len(output)
            shifts.append(Shift(here + covered, here + len(written), start + covered))
        output += written + blanks[covered:]
        position = end
    return bytes(output + data[position:]), shifts
