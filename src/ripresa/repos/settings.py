"""How the host describes a repo. Programs only name one."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct


class Repo(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: str  # a local path, or a URL
    base: str = "main"
    checks: list[str] | None = None


@dataclass
class Repos:
    by_name: dict[str, Repo] = field(default_factory=dict)
    # Ripresa's own config and app files, which no change may touch.
    protected: list[Path] = field(default_factory=list)
