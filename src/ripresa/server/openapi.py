"""The OpenAPI document, from the routes' own annotations."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from ripresa.server.history_models import Event
from ripresa.server.models import ErrorBody
from ripresa.server.responses import BINARY, EVENT_STREAM, JSON, Download, EventStream, Text
from ripresa.server.routing import Endpoint

_PARAMETER = re.compile(r"\{(\w+)(?::path)?\}")
_MEDIA_TYPES = {EventStream: EVENT_STREAM, Text: "text/plain", Download: BINARY}
_ERRORS = {
    "4XX": "Refused, with nothing changed. `error.type` says how.",
    "503": "The store or the sandbox failed, or the server is stopping.",
}


def document(endpoints: Sequence[Endpoint], open_paths: Sequence[str], version: str) -> Any:
    used = [kind for each in endpoints for kind in (each.query, each.body, _result(each)) if kind]
    kinds = list(dict.fromkeys([ErrorBody, *used]))
    found, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in endpoints:
        methods = paths.setdefault(_PARAMETER.sub(r"{\1}", each.path), {})
        methods[each.method.lower()] = _operation(each, schemas, components)
    for path in open_paths:
        answers = {"204": {"description": "It is well."}, "503": {"description": "It is not."}}
        check = {"operationId": path[1:], "tags": ["server"], "security": [], "responses": answers}
        paths[path] = {"get": check}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ripresa", "version": version},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _result(endpoint: Endpoint) -> Any:
    special = {EventStream: Event, Text: str, Download: bytes, type(None): None}
    return special.get(endpoint.result, endpoint.result)


def _operation(endpoint: Endpoint, schemas: dict[Any, Any], components: dict[str, Any]) -> Any:
    def content(kind: Any, media_type: str = JSON) -> dict[str, Any]:
        if kind is None:
            return {}
        if media_type == BINARY:
            return {"content": {BINARY: {}}}
        schema = schemas[kind]
        if media_type == EVENT_STREAM:
            data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
            text = {"type": "string"}
            schema = {"type": "object", "properties": {"id": text, "event": text, "data": data}}
        return {"content": {media_type: {"schema": schema}}}

    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in _PARAMETER.findall(endpoint.path)
    ]
    if endpoint.query:
        fields = components[schemas[endpoint.query]["$ref"].rpartition("/")[2]]["properties"]
        parameters += [{"name": name, "in": "query", "schema": fields[name]} for name in fields]
    media_type = _MEDIA_TYPES.get(endpoint.result, JSON)
    summary, _, description = endpoint.description.partition("\n\n")
    needs = f"Scopes: {', '.join(endpoint.scopes) or 'any'}."
    operation = {
        "operationId": endpoint.name,
        "tags": [endpoint.tag],
        "summary": summary,
        "description": f"{description}\n\n{needs}".strip(),
        "security": [{"token": list(endpoint.scopes)}],
        "parameters": parameters,
        "responses": {
            str(endpoint.status): {
                "description": "Done.",
                **content(_result(endpoint), media_type),
            },
            **{code: {"description": why, **content(ErrorBody)} for code, why in _ERRORS.items()},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, **content(endpoint.body)}
    return operation
