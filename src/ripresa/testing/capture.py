"""Lets a debugger reach the terminal while pytest captures the standard streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The plugin keeps pytest's capture manager here, so that a kit finds it even without the fixture.
managers: list[Any] = []


@contextmanager
def uncaptured() -> Iterator[None]:
    for manager in reversed(managers):
        manager.suspend(in_=True)
    try:
        yield
    finally:
        for manager in managers:
            manager.resume()
