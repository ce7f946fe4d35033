"""The tokens of the HTTP API, as their users see them. docs/service.md explains each scope."""

from typing import Literal, get_args

from msgspec import Struct

from ripresa.protocol.policy import Policy

Scope = Literal["read", "run", "signal", "others", "publish", "approve", "delete", "admin"]

SCOPES: tuple[Scope, ...] = get_args(Scope)


class Token(Struct, frozen=True):
    """All of a token but its secret."""

    name: str
    scopes: tuple[Scope, ...]
    policy: Policy
    created_at: float
