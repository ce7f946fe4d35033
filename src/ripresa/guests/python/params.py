"""The params as the entry function's second parameter: their type, their check and their schema.

A guest runs this on a program's classes. The host runs it only on those of its own app.
"""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from ripresa.guests.python.conversion import Misfit, conversion_of, from_json
from ripresa.protocol.hostapi import Begin
from ripresa.protocol.values import Json, decode
from ripresa.protocol.values.annotations import resolved


def annotation_of(entry: Callable[..., Any]) -> Any:
    """The type of the second parameter, which the compiler has seen to be annotated."""
    function = inspect.unwrap(entry)
    code = function.__code__
    name = code.co_varnames[1] if code.co_argcount > 1 else ""
    if name not in function.__annotations__:
        raise Misfit("a decorator hides the type of the params; give it functools.wraps")
    try:
        return resolved(function.__annotations__[name], function.__globals__)
    except NameError as error:
        raise Misfit(f"the annotation of `{name}` cannot be read: {error}") from None


def argument(entry: Callable[..., Any], params: Json, is_typed: bool) -> Any:
    return from_json(annotation_of(entry), params, "params") if is_typed else decode(params)


def answer(entry: Callable[..., Any], begin: Begin) -> Any:
    """Answer the host's inquiry, in place of running the program."""
    annotation = annotation_of(entry)
    if begin.inquiry == "schema":
        return schema_of(annotation)
    from_json(annotation, begin.params, "params")
    return None


def schema_of(annotation: Any) -> dict[str, Any]:
    if conversion_of(annotation).is_plain:  # The guest may then have no pydantic.
        return msgspec.json.schema(annotation)
    from pydantic import PydanticUserError

    from ripresa.protocol.values.read_back import type_adapter

    try:
        return type_adapter(annotation).json_schema()
    except PydanticUserError as error:
        raise Misfit(error.message.splitlines()[0].split(". Set ")[0]) from None
