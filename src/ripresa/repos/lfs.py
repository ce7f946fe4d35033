"""Recognising Git LFS pointers, and the standard configuration of its filter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# A pointer is smaller than this, by the specification.
POINTER_BYTES = 1024

# What `git lfs install` writes.
_COMMAND = re.compile(
    r"(/[\w./-]*/)?git[- ]lfs (clean|smudge|filter-process)( --skip)?( --)?( %f)?"
)


@dataclass(frozen=True)
class Pointer:
    oid: str
    size: int

    def is_in(self, storage: Path) -> bool:
        path = storage / "objects" / self.oid[:2] / self.oid[2:4] / self.oid
        return path.is_file() and path.stat().st_size == self.size


def pointer(data: bytes) -> Pointer | None:
    """The object that a pointer file names. It accepts at least all that Git LFS accepts."""
    pattern = rb"\s*version .*\soid sha256:([0-9a-f]{64})\s.*?size \+?(\d+)"
    found = re.match(pattern, data[:POINTER_BYTES], re.DOTALL)
    return Pointer(found[1].decode(), int(found[2])) if found else None


def is_standard(config: Mapping[str, str]) -> bool:
    """Whether the filter `lfs` runs Git LFS itself, and no other program."""
    commands = [config.get(f"filter.lfs.{key}") for key in ("clean", "smudge", "process")]
    has_extensions = any(key.startswith("lfs.extension.") for key in config)
    return all(map(_COMMAND.fullmatch, filter(None, commands))) and not has_extensions
