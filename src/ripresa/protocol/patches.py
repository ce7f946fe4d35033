"""Differences between JSON values, so that a state that grows is not stored whole each time."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Raw, Struct

Path: TypeAlias = tuple[str | int, ...]

_SMALL_BYTES = 128
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class Edit(Struct, array_like=True):
    verb: Literal["set", "extend", "drop"]
    path: Path
    value: Raw = Raw(b"null")


def diff(old: bytes, new: bytes, path: Path = ()) -> list[Edit]:
    """Edits that turn one compact JSON text into another, the order of keys included.

    It compares texts and not decoded values, because Python takes 1, 1.0 and True to be equal.
    """
    if old == new:
        return []
    edits = None
    if len(new) > _SMALL_BYTES and old[:1] == new[:1]:
        if len(old) > 2 and new[:1] in b'["' and new.startswith(old[:-1]):
            edits = _extension(old, new, path)
        if edits is None and new[:1] == b"[":
            edits = _diff_items(_items(old), _items(new), path)
        elif edits is None and new[:1] == b"{":
            edits = _diff_members(_members(old), _members(new), path)
    # Replace the whole value if the edits, at about 16 bytes of overhead each, are no smaller.
    if edits is None or sum(len(edit.value) + 16 for edit in edits) >= len(new):
        return [Edit("set", path, Raw(new))]
    return edits


def patched(value: Any, edits: list[Edit]) -> Any:
    """Apply edits to a decoded value, in place where it can."""
    root = [value]
    for edit in edits:
        *route, last = (0, *edit.path)
        container: Any = root
        for part in route:
            container = container[part]
        if edit.verb == "drop":
            del container[last]
        elif edit.verb == "set":
            container[last] = msgspec.json.decode(edit.value)
        else:
            container[last] += msgspec.json.decode(edit.value)
    return root[0]


def _extension(old: bytes, new: bytes, path: Path) -> list[Edit] | None:
    """The edit for a string or a list that has only grown at its end, or None if it has not."""
    rest = new[len(old) - 1 :]
    if new[:1] == b'"':
        return [Edit("extend", path, Raw(b'"' + rest))]
    # Without the comma, the last item itself has grown, as from 1 to 12.
    return [Edit("extend", path, Raw(b"[" + rest[1:]))] if rest[:1] == b"," else None


def _diff_items(old: list[Raw], new: list[Raw], path: Path) -> list[Edit]:
    edits = []
    for index, (before, after) in enumerate(zip(old, new, strict=False)):
        if before != after:
            edits += diff(bytes(before), bytes(after), (*path, index))
    if len(new) > len(old):
        edits.append(Edit("extend", path, Raw(msgspec.json.encode(new[len(old) :]))))
    return edits + [Edit("drop", (*path, i)) for i in reversed(range(len(new), len(old)))]


def _diff_members(old: dict[str, Raw], new: dict[str, Raw], path: Path) -> list[Edit] | None:
    """The edits for an object, or None if its keys were reordered, which no edit can express."""
    kept = [key for key in old if key in new]
    if kept != list(new)[: len(kept)]:
        return None
    edits = [Edit("drop", (*path, key)) for key in old if key not in new]
    for key, after in new.items():
        if key not in old:
            edits.append(Edit("set", (*path, key), after))
        elif old[key] != after:
            edits += diff(bytes(old[key]), bytes(after), (*path, key))
    return edits
