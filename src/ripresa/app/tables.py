"""Converts a table of settings, from TOML or from keyword arguments, to a checked struct."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import PurePath
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from ripresa.protocol.errors import Refused
from ripresa.util.spelling import closest

S = TypeVar("S", bound=Struct)


def settings_of(shape: type[S], table: Mapping[str, Any], place: str = "") -> S:
    """Convert `table` to a `shape`. Errors refer to the table as `place`, such as "repos.shop"."""
    prefix = f"{place}." if place else ""
    _refuse_unknown_keys(table, shape, prefix)
    try:
        return msgspec.convert({key: _plain(value) for key, value in table.items()}, shape)
    except msgspec.ValidationError as error:
        lead = f"{place}: " if place and "`$." not in str(error) else ""
        raise Refused(lead + str(error).replace("`$.", f"`{prefix}")) from None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, PurePath) else value


def _refuse_unknown_keys(table: Mapping[str, Any], shape: Any, prefix: str) -> None:
    known = _keys_of(shape)
    for key, value in table.items() if known else ():
        if key not in known:
            close = closest(key, known)
            advice = f"did you mean {close!r}?" if close else f"use {', '.join(known)}"
            raise Refused(f"unknown key {prefix + key!r}; {advice}")
        if isinstance(value, dict):
            _refuse_unknown_keys(value, known[key], f"{prefix}{key}.")


def _keys_of(shape: Any) -> dict[str, Any]:
    """The keys that a table may have, with their types. It is empty if any key is allowed."""
    if get_origin(shape) is dict:
        keys, value = get_args(shape)
        return dict.fromkeys(_literals(keys), value)
    if isinstance(shape, type) and issubclass(shape, Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(shape)}
    return {}


def _literals(shape: Any) -> list[str]:
    if isinstance(shape, str):
        return [shape]
    return [name for part in get_args(shape) for name in _literals(part)]
