"""The environment variable that holds the store's keys, which no other program may be given."""

import os
from collections.abc import Iterable

KEYS_VARIABLE = "RIPRESA_KEYS"


def without_keys() -> dict[str, str]:
    """This process's environment, as a child process may inherit it."""
    return {name: value for name, value in os.environ.items() if name != KEYS_VARIABLE}


def refuse_keys(variables: Iterable[str | None]) -> None:
    """For settings that name the variables to hand to another program, or to send to a server."""
    if KEYS_VARIABLE in variables:
        raise ValueError(f"{KEYS_VARIABLE} holds the store's keys, and cannot be passed on")
