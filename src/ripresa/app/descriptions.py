"""An app's capabilities and entities as plain data, with the JSON Schemas of their values."""

import inspect
import math
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ripresa.app.registry import Registry
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.handlers.shapes import BadDefinition, Signature


def describe_capability(app: Registry, name: str) -> dict[str, Any]:
    handler = app.handlers[name]
    described: object
    returns: dict[str, Any] = {}
    if isinstance(handler, Phase):
        described = handler.machine.kind
        schema = handler.machine.shape.adapter.json_schema() | {"additionalProperties": False}
    else:
        assert isinstance(handler, Capability)
        described, schema = handler.function, _args(handler.signature)
        returns = _returns(handler.signature) | ({"mcp_tool": True} if handler.is_mcp_tool else {})
    return {"name": name, "description": _doc(described), "args": schema, **returns}


def describe_entity(app: Registry, name: str) -> dict[str, Any]:
    entity = app.entities[name]
    operations = [
        {"name": op, "description": _doc(entity.methods[op]), "args": _args(signature)}
        | _returns(signature)
        for op, signature in entity.signatures.items()
    ]
    return {"name": name, "description": _doc(entity.kind), "operations": operations}


def describe_workflow(app: Registry, name: str) -> dict[str, Any]:
    """Only a workflow of the app has a function, whose docstring and annotation can be read."""
    found: dict[str, Any] = {"name": name, "description": ""}
    if function := app.workflows.get(name):
        found["description"] = _doc(function)
        with suppress(BadDefinition):  # A workflow's parameters need not suit a capability.
            found |= _returns(Signature(name, function))
    return found


def _args(signature: Signature) -> dict[str, Any]:
    """A default is shown if it is a number, a flag or a listed choice. Text may be a secret."""
    schema = signature.json_schema()
    for name, value in signature.defaults().items():
        field = schema.get("properties", {}).get(name)
        is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        if field is not None and (
            is_number or (type(value) is str and value in field.get("enum", ()))
        ):
            field["default"] = value
    return schema


def _returns(signature: Signature) -> dict[str, Any]:
    """Nothing checks a result against its annotation, so that may be one that has no schema."""
    if signature.result_schema is not None:
        return {"returns": signature.result_schema}
    hint = signature.hints.get("return", Any)
    if hint is not Any:
        # msgspec knows no pydantic model, and pydantic knows no Struct, so both are tried.
        with suppress(TypeError):
            return {"returns": _with_defaults_required(msgspec.json.schema(hint))}
        with suppress(PydanticUserError):
            schema = TypeAdapter(hint).json_schema(
                by_alias=False, mode="serialization", schema_generator=_ResultSchema
            )
            return {"returns": schema}
    return {}


def _with_defaults_required(schema: dict[str, Any]) -> dict[str, Any]:
    """A result has even the fields that have defaults. Only a `TypedDict` leaves keys out."""
    for each in schema.get("$defs", {}).values():
        fields = each.get("properties", {}).items()
        if defaulted := [key for key, field in fields if "default" in field]:
            each["required"] = [*each.get("required", ()), *defaulted]
    return schema


class _ResultSchema(GenerateJsonSchema):
    """Does for pydantic what `_with_defaults_required` does for msgspec."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field["type"] != "typed-dict-field" or super().field_is_required(field, total)


def _doc(described: object) -> str:
    return inspect.cleandoc(getattr(described, "func", described).__doc__ or "")
