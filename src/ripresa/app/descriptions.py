"""An app's capabilities and entities as plain data, with the JSON Schemas of their values."""

import inspect
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import PydanticUserError, TypeAdapter

from ripresa.app.registry import Registry
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.handlers.shapes import Signature


def describe_capability(app: Registry, name: str) -> dict[str, Any]:
    handler = app.handlers[name]
    described: object
    returns: dict[str, Any] = {}
    if isinstance(handler, Phase):
        described = handler.machine.kind
        schema = handler.machine.shape.adapter.json_schema() | {"additionalProperties": False}
    else:
        assert isinstance(handler, Capability)
        described, schema = handler.function, handler.signature.json_schema()
        returns = _returns(handler.signature)
    return {"name": name, "description": _doc(described), "args": schema, **returns}


def describe_entity(app: Registry, name: str) -> dict[str, Any]:
    entity = app.entities[name]
    operations = [
        {"name": op, "description": _doc(entity.methods[op]), "args": signature.json_schema()}
        | _returns(signature)
        for op, signature in entity.signatures.items()
    ]
    return {"name": name, "description": _doc(entity.kind), "operations": operations}


def _returns(signature: Signature) -> dict[str, Any]:
    """Nothing checks a result against its annotation, so that may be one that has no schema."""
    hint = signature.hints.get("return", Any)
    if hint is not Any:
        # msgspec knows no pydantic model, and pydantic knows no Struct, so both are tried.
        with suppress(TypeError):
            return {"returns": msgspec.json.schema(hint)}
        with suppress(PydanticUserError):
            return {"returns": TypeAdapter(hint).json_schema(by_alias=False, mode="serialization")}
    return {}


def _doc(described: object) -> str:
    return inspect.cleandoc(getattr(described, "func", described).__doc__ or "")
