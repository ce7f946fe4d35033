"""Describes an app's capabilities and entities as overloads of `ctx`, from their JSON Schemas.

Like `surface`, it gives Python types, which the generator for each language then writes out. Names,
keys and descriptions are the app's own text, which a generator must quote.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from types import GenericAlias, NoneType
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, Union

from ripresa.typegen import surface
from ripresa.typegen.surface import Field, Method, Shape

Schema: TypeAlias = Mapping[str, Any]
# A capability or an entity, as `ripresa.app.descriptions` gives it.
Description: TypeAlias = Mapping[str, Any]

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}


class AppSurface(NamedTuple):
    inputs: list[Shape]  # A call only reads these, so an output with the same fields fits.
    outputs: list[Shape]
    methods: dict[str, list[Method]]  # The overloads of each operation that names part of the app.


def app_surface(capabilities: Iterable[Description], entities: Iterable[Description]) -> AppSurface:
    inputs, outputs = _Types(is_input=True), _Types(is_input=False)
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


class _Types:
    """Turns schemas into types. An object with fields is a `Shape`, and a class of its name."""

    def __init__(self, is_input: bool) -> None:
        self.shapes: list[Shape] = []
        self._is_input = is_input
        self._named: dict[str, type] = {}  # by all that defines the shape
        self._names: set[str] = set()
        self._definitions: Schema = {}
        self._following: set[str] = set()

    def of(self, schema: Schema, label: str) -> Any:
        self._definitions = schema.get("$defs", {})
        own = {key: part for key, part in schema.items() if key != "$defs"}
        if self._is_input:  # Every signature's schema has the same title.
            own["title"] = label
        return self._type(own, label)

    def _type(self, schema: Any, label: str) -> Any:
        match schema:
            case {"$ref": str(reference)}:
                return self._referenced(reference.rpartition("/")[2])
            case {"const": value}:
                return _constant(value)
            case {"enum": [_, *_] as choices}:
                return _union(map(_constant, choices))
            case {"anyOf": [_, *_] as choices} | {"oneOf": [_, *_] as choices}:
                return _union(self._type(each, label) for each in choices)
            case {"type": [_, *_] as kinds}:
                return _union(self._type({**schema, "type": kind}, label) for kind in kinds)
            case {"type": "object"}:
                return self._object(schema, label)
            case {"type": "array"}:
                return self._array(schema, label)
            case {"type": str(kind)}:
                return _SCALARS.get(kind, Any)
        return Any

    def _referenced(self, name: str) -> Any:
        schema = self._definitions.get(name, {})
        if _has_fields(schema):
            return self._type(schema, name)
        if name in self._following:  # Only a shape has a name by which to contain itself.
            return Any
        self._following.add(name)
        found = self._type(schema, name)
        self._following.remove(name)
        return found

    def _array(self, schema: Schema, label: str) -> Any:
        if places := schema.get("prefixItems"):
            # An item of an output is read by its place, and a union would have to be narrowed.
            item = _union(self._type(each, label) for each in places) if self._is_input else Any
        else:
            item = self._type(schema.get("items", {}), label)
        # Text is itself a sequence of `str`, and must not pass for a list of them.
        return GenericAlias(Sequence if self._is_input and item is not str else list, item)

    def _object(self, schema: Schema, label: str) -> Any:
        if not _has_fields(schema):
            others = {} if schema.get("properties") else schema.get("additionalProperties", {})
            value = self._type(others, label)
            return GenericAlias(Mapping if self._is_input else dict, (str, value))
        identity = json.dumps([schema, *self._reached(schema, set())], default=repr)
        if identity not in self._named:
            name = self._new_name(schema.get("title", label))
            self._named[identity] = type(name, (), {})
            fields = [
                # An output has even the fields that have defaults.
                Field(key, self._type(part, f"{label} {key}"), self._requires(schema, key))
                for key, part in schema["properties"].items()
            ]
            self.shapes.append(Shape(name, schema.get("description", ""), fields))
        return self._named[identity]

    def _requires(self, schema: Schema, key: str) -> bool:
        return not self._is_input or key in schema.get("required", ())

    def _reached(self, part: object, seen: set[str]) -> Iterator[Schema]:
        """The definitions that a schema refers to, which tell apart two models of one name."""
        if isinstance(part, dict):
            name = str(part.get("$ref", "")).rpartition("/")[2]
            if name in self._definitions and name not in seen:
                seen.add(name)
                yield self._definitions[name]
                yield from self._reached(self._definitions[name], seen)
            part = list(part.values())
        if isinstance(part, list):
            for each in part:
                yield from self._reached(each, seen)

    def _new_name(self, title: str) -> str:
        """An identifier in any language. Its ending keeps it apart from all other names."""
        words = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", title))
        stem = words.lstrip("0123456789") + ("Input" if self._is_input else "Output")
        names = chain([stem], (f"{stem}{number}" for number in count(2)))
        name = next(each for each in names if each not in self._names)
        self._names.add(name)
        return name


def _has_fields(schema: Schema | bool) -> bool:
    """Whether it is an object with these keys and no others."""
    if isinstance(schema, bool):
        return False
    return "properties" in schema and not schema.get("additionalProperties")


def _constant(value: object) -> Any:
    if isinstance(value, str | int):
        return Literal[value]
    return type(value) if value is None or isinstance(value, float) else Any


def _union(members: Iterable[Any]) -> Any:
    found = tuple(members)
    return Any if Any in found else Union[found]  # noqa: UP007
