"""From the JSON Schemas of an app to types, and what `ripresa types --python` refuses."""

import ast
from typing import Any

import pytest
from pydantic import create_model
from support.command_line import Project

from ripresa import App
from ripresa.app.descriptions import describe_capability
from ripresa.typegen.app_stub import app_stub
from ripresa.typegen.app_surface import app_surface
from ripresa.typegen.python import spell

TEXT = {"type": "string"}
NESTED = {"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#/$defs/Nested"}}]}


def surface_of(schema, description=""):
    described = {"name": "a", "description": description, "args": schema, "returns": schema}
    return app_surface([described], [])


@pytest.mark.parametrize(
    ("schema", "given", "received"),
    [
        ({}, "Any", "Any"),
        ({"type": ["string", "null"]}, "str | None", "str | None"),
        ({"enum": [1.5, None]}, "float | None", "float | None"),
        ({"type": "array", "items": {"type": "integer"}}, "Sequence[int]", "list[int]"),
        ({"type": "array", "prefixItems": [TEXT, {}]}, "Sequence[Any]", "list[Any]"),
        ({"type": "object", "additionalProperties": TEXT}, "Mapping[str, str]", "dict[str, str]"),
        (
            {"type": "object", "properties": {"a": TEXT}, "additionalProperties": True},
            "Mapping[str, Any]",
            "dict[str, Any]",
        ),
        (
            {"$ref": "#/$defs/Nested", "$defs": {"Nested": NESTED}},
            "str | Sequence[Any]",
            "str | list[Any]",
        ),
    ],
)
def test_a_schema_becomes_a_type(schema, given, received):
    (call,) = surface_of(schema).methods["call"]
    assert (spell(call.positional[1].type), spell(call.gives)) == (given, received)


def test_models_of_one_name_are_kept_apart_by_what_they_hold():
    app = App()
    for name, kind in [("a", int), ("b", str), ("c", int)]:
        order = create_model("Order", line=create_model("Line", value=kind))

        def get() -> Any: ...

        get.__annotations__["return"] = order
        app.capability(name)(get)
    found = app_surface([describe_capability(app, name) for name in "abc"], [])
    names = [spell(call.gives) for call in found.methods["call"]]
    assert names == ["OrderOutput", "OrderOutput2", "OrderOutput"]


def test_odd_text_stays_text():
    odd = '\'"""\\N\r\nimport os\x00\u2028'
    schema = {"type": "object", "title": odd, "description": odd, "properties": {odd: {}}}
    tree = ast.parse(app_stub(surface_of(schema, odd)))
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    # Each of two shapes has it as a key and a description, and each of four overloads as its own.
    assert texts.count(odd) == 8
    assert not any(isinstance(node, ast.Import) for node in ast.walk(tree))


def test_the_command_needs_an_app_and_one_kind_of_output(tmp_path):
    ripresa = Project(tmp_path)
    assert "--python needs the app" in ripresa("types", "--python").err
    assert "not both" in ripresa("types", "--python", "--schema").err
