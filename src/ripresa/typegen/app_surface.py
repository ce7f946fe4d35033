"""Describes an app's capabilities and entities as overloads of `ctx`, from their JSON Schemas.

Like `surface`, it gives Python types, which the generator for each language then writes out. Names,
keys and descriptions are the app's own text, which a generator must quote.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

from ripresa.typegen import surface
from ripresa.typegen.schema_types import SchemaTypes
from ripresa.typegen.surface import Field, Method, Shape

# A capability or an entity, as `ripresa.app.descriptions` gives it.
Description: TypeAlias = Mapping[str, Any]


class AppSurface(NamedTuple):
    inputs: list[Shape]  # A call only reads these, so an output with the same fields fits.
    outputs: list[Shape]
    methods: dict[str, list[Method]]  # The overloads of each operation that names part of the app.


def app_surface(capabilities: Iterable[Description], entities: Iterable[Description]) -> AppSurface:
    inputs, outputs = SchemaTypes(is_input=True), SchemaTypes(is_input=False)
    usual = {forms[0].name: forms[0] for forms in surface.methods()}
    methods: dict[str, list[Method]] = {"call": [], "call_entity": [], "signal_entity": []}

    def overload(op: str, names: list[Field], label: str, described: Description) -> Method:
        schema = described["args"]
        args = inputs.of(schema, label)
        return usual[op]._replace(
            doc=described["description"] or usual[op].doc,
            positional=[*names, Field("args", args, bool(schema.get("required")))],
            gives=outputs.of(described.get("returns", {}), label),
        )

    for each in capabilities:
        methods["call"].append(overload("call", [_literal("name", each)], each["name"], each))
    for entity in entities:
        key = usual["call_entity"].positional[1]
        for each in entity["operations"]:
            names = [_literal("name", entity), key, _literal("operation", each)]
            label = f"{entity['name']} {each['name']}"
            methods["call_entity"].append(overload("call_entity", names, label, each))
            signal = overload("signal_entity", names, label, each)
            methods["signal_entity"].append(signal._replace(gives=None))
    for op, forms in methods.items():
        if not forms:  # No name is right.
            name, *rest = usual[op].positional
            forms.append(usual[op]._replace(positional=[name._replace(type=NoReturn), *rest]))
    return AppSurface(inputs.shapes, outputs.shapes, methods)


def _literal(parameter: str, described: Description) -> Field:
    return Field(parameter, Literal[described["name"]], True)
