"""Instances: how they are named, and what each says about itself."""

import re
from typing import Literal

from msgspec import Struct

from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.values import Json

Kind = Literal["run", "source", "worker"]
Tier = Literal["none", "checkpoint", "replay"]
Status = Literal["pending", "running", "waiting", "halted", "completed", "failed", "cancelled"]
WaitKind = Literal["step", "retry", "timer", "worker", "repair"]

FINISHED: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})

_NAME = re.compile(r"\w[\w.:@+=~-]{0,199}")


def key_of(kind: Kind, name: str) -> str:
    return f"{kind}/{name}"


def kind_of(key: str) -> str:
    return key.partition("/")[0]


def name_of(key: str) -> str:
    return key.partition("/")[2]


def checked_name(name: object, what: str) -> str:
    """Names go into commands and URLs as they are, so none needs quoting or reads as an option."""
    if isinstance(name, str) and _NAME.fullmatch(name):
        return name
    raise Refused(
        f"{name!r:.80} is not a valid {what}: use 1 to 200 letters, digits and _ . : @ + = ~ -,"
        " starting with a letter or digit"
    )


class Wait(Struct, frozen=True, omit_defaults=True):
    """One thing that an unfinished instance waits for."""

    kind: WaitKind
    name: str = ""
    step: str = ""
    until: float | None = None
    attempt: int = 0
    detail: str = ""


class Head(Struct, frozen=True, array_like=True):
    """The summary that is stored beside a log, for listing and polling. The log is the truth."""

    name: str
    status: Status
    tier: Tier
    created_at: float
    updated_at: float
    steps: int = 0
    waiting_for: tuple[Wait, ...] = ()
    error: Failure | None = None
    custom_status: Json = "null"
    phase: str = ""
