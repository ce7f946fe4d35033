"""Fields of a result that the run's own classes lack, because a later deploy added them.

Reading the result drops them. If the object then went to a step of the newer app, that step would
silently get their defaults. So the run remembers them, and puts them back wherever the object goes.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields as dataclass_fields
from functools import lru_cache
from typing import Any, TypeAlias

from msgspec import json

from ripresa.guests.python.conversion import Misfit
from ripresa.protocol.values import Json, decode, path_text
from ripresa.protocol.values.annotations import has_fields

Path: TypeAlias = tuple[str | int, ...]


class UnknownFields(dict[int, tuple[object, dict[str, Any]]]):
    """By the object's address. Holding the object too keeps the address from being reused."""

    def keep(self, value: object, text: Json, name: str) -> None:
        """Remember what reading `text` as `value` dropped. Raises `Misfit` for a renamed field."""
        for obj, form, path in _objects(value, decode(text), ()):
            taken = _known_keys(obj.__class__).union(getattr(obj, "__pydantic_extra__", None) or ())
            if unknown := {key: item for key, item in form.items() if key not in taken}:
                if lacking := _left_at_default(obj, form):
                    raise Misfit(
                        f"{name}{path_text((*path, lacking))} is missing and"
                        f" {next(iter(unknown))!r:.60} is not known, as if it had been renamed"
                    )
                self[id(obj)] = obj, unknown

    def restore(self, value: object, text: Json) -> Json:
        """Add to `text`, the JSON of `value`, what its objects were read without."""
        if not self:
            return text
        whole = decode(text)
        for obj, form, _ in list(_objects(value, whole, ())):
            if id(obj) in self:
                form |= self[id(obj)][1] | form
        return json.encode(whole).decode()


def _objects(value: Any, form: Any, path: Path) -> Iterator[tuple[Any, dict[str, Any], Path]]:
    """Each model and dataclass in a value, with the JSON object that stands for it."""
    parts: Any = ()
    if getattr(value, "__pydantic_root_model__", False):
        yield from _objects(value.root, form, path)
    elif type(form) is dict and has_fields(type(value)):
        yield value, form, path
        keys = _keys(value.__class__)
        parts = [(key, getattr(value, n, None)) for n in keys for key in keys[n] if key in form]
    elif type(form) is dict and isinstance(value, Mapping):
        is_in_order = len(value) == len(form) and not all(key in form for key in value)
        parts = zip(form, value.values(), strict=True) if is_in_order else value.items()
        parts = [(key, part) for key, part in parts if key in form]
    elif type(form) is list and isinstance(value, list | tuple | deque) and len(value) == len(form):
        parts = enumerate(value)
    for key, part in parts:
        if type(form[key]) in (dict, list):
            yield from _objects(part, form[key], (*path, key))


def _left_at_default(obj: Any, form: dict[str, Any]) -> str | None:
    """The first field that the class would have written, and that the JSON did not fill."""
    given = getattr(obj, "__pydantic_fields_set__", ())
    described = getattr(type(obj), "__pydantic_fields__", {})
    for name, keys in _keys(obj.__class__).items():
        is_written = not getattr(described.get(name), "exclude", False)
        if is_written and name not in given and not any(key in form for key in keys):
            return name
    return None


@lru_cache(maxsize=256)
def _keys(kind: Any) -> dict[str, list[str]]:
    """For each field, the keys that it may travel under."""
    if not hasattr(kind, "__pydantic_fields__"):
        return {field.name: [field.name] for field in dataclass_fields(kind)}
    return {
        name: list(
            dict.fromkeys(
                [name, *_aliases(field.validation_alias), field.serialization_alias or name]
            )
        )
        for name, field in kind.__pydantic_fields__.items()
    }


def _aliases(alias: Any) -> list[str]:
    """The keys that an alias, an `AliasPath` or an `AliasChoices` starts with."""
    if alias is None or isinstance(alias, str):
        return [alias] if alias else []
    if hasattr(alias, "path"):
        return [alias.path[0]]
    return [key for choice in alias.choices for key in _aliases(choice)]


@lru_cache(maxsize=256)
def _known_keys(kind: Any) -> frozenset[str]:
    known = {key for keys in _keys(kind).values() for key in keys}
    for name, computed in getattr(kind, "__pydantic_computed_fields__", {}).items():
        known |= {name, computed.alias or name}
    return frozenset(known)
