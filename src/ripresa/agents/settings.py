"""How the host describes a role. Programs only name one."""

from msgspec import Struct


class Role(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    instructions: str = ""
    model: str | None = None  # "provider:model-name"
    command: list[str] | None = None
    tools: list[str] = []  # capabilities
    paths: list[str] | None = None  # all that it may write; by default, any
