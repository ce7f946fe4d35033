"""Checks on the settings and options that callers give."""

from collections.abc import Collection
from typing import Any, TypeAlias, TypeVar

import msgspec

from ripresa.protocol.errors import Refused
from ripresa.protocol.policy import Policy
from ripresa.protocol.values import printable

T = TypeVar("T")

# A policy, or several that all apply.
Policies: TypeAlias = Policy | tuple[Policy, ...] | None

_OPEN = Policy()


def checked_text(given: object, what: str, most: int) -> str:
    if not (isinstance(given, str) and 0 < len(given) <= most):
        raise Refused(f"{what} must be text of 1 to {most:,} characters, and is {given!r:.60}")
    return printable(given)


def checked(given: T, kind: type[T]) -> T:
    """Check the types of a struct's fields, which msgspec does only when it decodes one."""
    try:
        return msgspec.convert(msgspec.to_builtins(given), kind)
    except (msgspec.ValidationError, TypeError) as error:
        raise Refused(f"bad {kind.__name__.lower()}: {error}".replace("`$.", "`")) from None


def policies_of(policy: Policies) -> tuple[Policy, ...]:
    given = () if policy is None else policy if isinstance(policy, tuple) else (policy,)
    return tuple([checked(each, Policy) for each in given if each != _OPEN])


def some_of(given: Any, choices: Collection[str], what: str) -> Any:
    chosen = [given] if isinstance(given, str) else given
    for each in chosen:
        if each not in choices:
            raise Refused(f"{each!r} is not a {what}: use {', '.join(choices)}")
    return chosen


def several(given: str | Collection[str]) -> tuple[Any, ...]:
    """For an argument that takes one choice, or a collection of them."""
    return (given,) if isinstance(given, str) else tuple(given)
