"""Turns JSON into the types that a program's annotations declare, and back.

The rules are those of a capability's values, from `protocol/values`. JSON's own types need only
pydantic-core, and the others pydantic. The compiler tells the guest which of the two to load.
"""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

from ripresa.protocol.values import Json, decode, encode, schemas
from ripresa.protocol.values.adapter import plain_schema, problems_in
from ripresa.protocol.values.reader import Reader

# An entry keeps its classes alive, which may be those of a run that has ended.
_CACHED_ANNOTATIONS = 256


class Misfit(ValueError):
    """A value does not fit its annotation. The message names the field, and never the value."""


class Conversion:
    """What is worked out once for an annotation. Get it with `conversion_of`."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._plain_schema = plain_schema(annotation)
        self.is_plain = self._plain_schema is not None

    def read(self, text: Json, name: str) -> Any:
        """Raises `Misfit` with the path from `name` to what does not fit."""
        if self.annotation is Any:
            return decode(text)
        if self.validator is None:
            raise Misfit(f"{name} cannot be read: {self.annotation!r:.100} cannot come from JSON")
        from pydantic_core import ValidationError

        try:
            return self.validator(text, strict=True)
        except ValidationError as error:
            raise Misfit(problems_in(name, error)) from None

    @cached_property
    def validator(self) -> Callable[..., Any] | None:
        """None if the type cannot come from JSON."""
        if self._plain_schema is not None:
            return schemas.validator(self._plain_schema).validate_json
        from ripresa.protocol.values.read_back import validator_of

        # Encoding asks for a class's validator too. Other annotations may not be hashable.
        is_class = isinstance(self.annotation, type)
        return (validator_of if is_class else validator_of.__wrapped__)(self.annotation)

    @cached_property
    def reader(self) -> Reader:
        # Checking a dataclass takes pydantic, and no step reads one through a plain annotation.
        return Reader(self.annotation, check_dataclasses=not self.is_plain)


_cached = lru_cache(maxsize=_CACHED_ANNOTATIONS)(Conversion)


def conversion_of(annotation: Hashable) -> Conversion:
    try:
        return _cached(annotation)
    except TypeError:  # `Annotated` may hold metadata that cannot be hashed.
        return Conversion(annotation)


def to_type(annotation: Any, json_value: Any, name: str = "value") -> Any:
    """Convert decoded JSON, or raise `Misfit` with the path from `name` to what does not fit."""
    return from_json(annotation, encode(json_value, name), name)


def from_json(annotation: Any, text: Json, name: str) -> Any:
    """Like `to_type`, for JSON text."""
    return conversion_of(annotation).read(text, name)


def preload_core() -> None:
    """Import what converting JSON's own types needs, which a confined process no longer can."""
    from ripresa.protocol.values import read_back  # noqa: F401


def preload() -> None:
    """Import what converting any other type needs."""
    from pydantic import TypeAdapter  # noqa: F401
    from typing_extensions import TypedDict  # noqa: F401

    preload_core()
