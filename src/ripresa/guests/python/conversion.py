"""Turns JSON into the types that a program's annotations declare.

The rules are those of a capability's values, from `protocol/values`. pydantic is imported only
when a conversion needs it. The compiler sees to it that such a program's guest has it loaded.
"""

from typing import Any

from ripresa.protocol.values import Json, encode
from ripresa.protocol.values.adapter import problems_in


class Misfit(ValueError):
    """A value does not fit its annotation. The message names the field, and never the value."""


def to_type(annotation: Any, json_value: Any, name: str = "value") -> Any:
    """Convert decoded JSON, or raise `Misfit` with the path from `name` to what does not fit."""
    return from_json(annotation, encode(json_value, name), name)


def from_json(annotation: Any, text: Json, name: str) -> Any:
    """Like `to_type`, for JSON text."""
    from pydantic_core import ValidationError

    from ripresa.protocol.values.read_back import validator_of

    if (validator := validator_of(annotation)) is None:
        raise Misfit(f"{name} cannot be read, since {annotation!r:.100} cannot come from JSON")
    try:
        return validator.validate_json(text, strict=True)
    except ValidationError as error:
        raise Misfit(problems_in(name, error)) from None


def preload() -> None:
    """Import what conversions and models need, which a confined process no longer can."""
    from pydantic import TypeAdapter  # noqa: F401
    from typing_extensions import TypedDict  # noqa: F401

    from ripresa.protocol.values import read_back  # noqa: F401
