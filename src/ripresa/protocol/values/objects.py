"""Pairs the models and dataclasses in a value with the JSON objects that stand for them."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields as dataclass_fields
from functools import lru_cache
from typing import Any, TypeAlias

from ripresa.protocol.values.annotations import has_fields

Path: TypeAlias = tuple[str | int, ...]


def objects_in(
    value: Any, form: Any, path: Path = ()
) -> Iterator[tuple[Any, dict[str, Any], Path]]:
    """Each model and dataclass in a value, with the JSON object that stands for it."""
    parts: Any = ()
    if getattr(value, "__pydantic_root_model__", False):
        yield from objects_in(value.root, form, path)
    elif type(form) is dict and has_fields(type(value)):
        yield value, form, path
        keys = keys_of(value.__class__)
        parts = [(key, getattr(value, n, None)) for n in keys for key in keys[n] if key in form]
    elif type(form) is dict and isinstance(value, Mapping):
        is_in_order = len(value) == len(form) and not all(key in form for key in value)
        parts = zip(form, value.values(), strict=True) if is_in_order else value.items()
        parts = [(key, part) for key, part in parts if key in form]
    elif type(form) is list and isinstance(value, list | tuple | deque) and len(value) == len(form):
        parts = enumerate(value)
    for key, part in parts:
        if type(form[key]) in (dict, list):
            yield from objects_in(part, form[key], (*path, key))


def drop_unset(value: Any, form: Any) -> bool:
    """Remove each null that stands for a field that was never set, and say if there were any."""
    unset = [
        (members, key)
        for obj, members, _ in objects_in(value, form)
        if None in members.values() and hasattr(obj, "__pydantic_fields_set__")
        for name, keys in keys_of(obj.__class__).items()
        if name not in obj.__pydantic_fields_set__
        for key in keys
        if members.get(key, "") is None
    ]
    for members, key in unset:
        members.pop(key, None)
    return bool(unset)


@lru_cache(maxsize=256)
def keys_of(kind: Any) -> dict[str, list[str]]:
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
