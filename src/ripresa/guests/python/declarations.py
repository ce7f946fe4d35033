"""What stands for the app's capabilities, machines, entities and workflows inside a program."""

from collections.abc import Callable
from typing import Any


def declared(kind: str, name: str) -> Callable[[Any], Any]:
    """Mark a function or class as the declaration of what the app knows by this name."""

    def mark(definition: Any) -> Any:
        definition.__declared__ = (kind, name)
        return definition

    return mark
