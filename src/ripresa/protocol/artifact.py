"""What the compiler makes of a program."""

from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

ARTIFACT_FORMAT = 1

Language = Literal["python", "javascript"]
Profile = Literal["durable", "transient"]

# In a manifest: a target that the program computes. Never a capability.
COMPUTED = "*"


class Source(Struct, frozen=True):
    """A program's text. Stores keep this alone; the rest is derived from it again on load."""

    language: Language
    entry: str
    files: dict[str, str]  # by path from the entry's folder; LF line ends, no BOM
    format: int = ARTIFACT_FORMAT

    def digest(self) -> str:
        return sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


class Manifest(Struct, frozen=True):
    """All that a program may touch. Each section is sorted."""

    operations: tuple[str, ...] = ()
    # Exact names, and the glob patterns of a top-level `CAPABILITIES` list.
    capabilities: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()


class Diagnostic(Struct, frozen=True):
    code: str
    message: str
    file: str
    line: int  # from 1
    column: int  # from 1, in characters
    length: int = 1
    fix: str = ""
    severity: Literal["error", "warning"] = "error"
    profile: Profile | None = None  # it applies under this profile only

    def __str__(self) -> str:
        fix = f" ({self.fix})" if self.fix else ""
        return f"{self.file}:{self.line}:{self.column}: {self.message}{fix}"


class Site(Struct, frozen=True):
    """A place in the source that performs an operation."""

    id: str  # the function's path, the op, its constant target, and an ordinal among equals
    op: str
    target: str | None
    file: str
    line: int
    column: int


class Artifact(Struct, frozen=True):
    source: Source
    hash: str  # `source.digest()`
    manifest: Manifest
    sites: tuple[Site, ...]
    diagnostics: tuple[Diagnostic, ...]
    code: bytes  # the lowered program; only its language's guest reads it

    def errors(self, profile: Profile) -> list[Diagnostic]:
        """What stops the program from running under this profile."""
        return [
            found
            for found in self.diagnostics
            if found.severity == "error" and found.profile in (None, profile)
        ]
