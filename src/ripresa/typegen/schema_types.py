"""Turns JSON Schemas into Python types, which the generator for each language then writes out.

The schemas are an app's own or an MCP server's, in any draft. What no type can say becomes `Any`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from types import GenericAlias, NoneType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin
from urllib.parse import unquote

from ripresa.typegen.surface import Field, Shape

Schema: TypeAlias = Mapping[str, Any]

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}
_DEFINITIONS = ("$defs", "definitions")
_CHOICES = ("anyOf", "oneOf")
_CONSTRAINTS = (
    *("default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "deprecated"),
)
# Zod gives every integer these bounds, which tell a reader nothing.
_SAFE_INTEGERS = (2**53 - 1, 1 - 2**53)


class SchemaTypes:
    """An object with fields becomes a `Shape`, and an empty class of its name stands for it."""

    def __init__(self, is_input: bool, open_shapes: bool = False) -> None:
        """With `open_shapes`, an object that may have more keys than its fields is a shape too.

        That suits a reader. A type checker would refuse those keys, so it gets a plain mapping.
        """
        self.shapes: list[Shape] = []  # Each follows those that it holds, except in a cycle.
        self.classes: dict[str, type] = {}  # by the name of the shape
        self._is_input = is_input
        self._open_shapes = open_shapes
        self._named: dict[str, type] = {}  # by all that defines the shape
        self._root: Schema = {}
        self._following: set[str] = set()

    def of(self, schema: Schema, label: str) -> Any:
        # Every signature's schema has the same title.
        self._root = {**schema, "title": label} if self._is_input else schema
        return self._type(self._root, label)

    def _type(self, schema: Any, label: str) -> Any:
        match schema:
            case {"nullable": True}:  # as OpenAPI writes it
                return _union([self._type(_without(schema, "nullable"), label), NoneType])
            case {"$ref": str(reference)} if "properties" not in schema:
                return self._referenced(reference)
            case {"allOf": [only]} if "properties" not in schema:
                return self._type(only, label)
            case {"$ref": str()} | {"allOf": [_, *_]}:
                return self._type(self._merged(schema, set()), label)
            case {"const": value}:
                return _constant(value)
            case {"enum": [_, *_] as choices}:
                return _union(map(_constant, choices))
            case {"anyOf": [_, *_] as choices} | {"oneOf": [_, *_] as choices}:
                if "properties" in schema:  # Each choice adds to these.
                    shared = _without(schema, *_CHOICES)
                    merged = (self._merged({"allOf": [shared, each]}, set()) for each in choices)
                    choices = [_without(each, *_CHOICES) for each in merged]
                return _union(self._type(each, label) for each in choices)
            case {"type": [_, *_] as kinds}:
                return _union(self._type({**schema, "type": kind}, label) for kind in kinds)
            case {"type": str(kind)} if kind in _SCALARS:
                return _SCALARS[kind]
            case {"type": "array"}:
                return self._array(schema, label)
            case {"type": "object"} | {"properties": _}:
                return self._object(schema, label)
        return Any

    def _target(self, reference: str) -> Any:
        """What a `$ref` points at, or a schema of anything if that is not in this document."""
        document, *path = unquote(reference).split("/")
        found: Any = self._root if document == "#" else {}
        for step in path:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            key = step.replace("~1", "/").replace("~0", "~")
            found = found.get(key, {}) if isinstance(found, Mapping) else {}
        return found

    def _referenced(self, reference: str) -> Any:
        schema, name = self._target(reference), reference.rpartition("/")[2]
        merged = self._merged(schema, set())
        if self._has_fields(merged) and not merged.keys() & _CHOICES:
            return self._type(schema, name)
        if reference in self._following:  # Only a shape has a name by which to contain itself.
            return Any
        self._following.add(reference)
        found = self._type(schema, name)
        self._following.remove(reference)
        return found

    def _merged(self, schema: Any, seen: set[str]) -> dict[str, Any]:
        """One schema in place of this one and those that it extends by `allOf` or `$ref`."""
        if not isinstance(schema, Mapping):
            return {}
        bases = list(schema.get("allOf", ()))
        if (reference := schema.get("$ref")) and reference not in seen:
            seen.add(reference)
            base = self._merged(self._target(reference), seen)
            # The choices of an object are its subtypes, and this schema is one of them.
            bases.append(_without(base, *_CHOICES) if "properties" in base else base)
        merged: dict[str, Any] = {}
        parts = [_without(self._merged(base, seen), "title") for base in bases]
        for part in (*parts, _without(schema, "allOf", "$ref")):
            fields = dict(merged.get("properties", {}))
            for key, field in part.get("properties", {}).items():
                fields[key] = {"allOf": [fields[key], field]} if key in fields else field
            required = [*merged.get("required", ()), *part.get("required", ())]
            merged |= part | {"required": required}
            if "properties" in merged:
                merged["properties"] = fields
        return merged

    def _array(self, schema: Schema, label: str) -> Any:
        items = schema.get("items", {})
        if places := items if isinstance(items, list) else schema.get("prefixItems"):
            # An item of an output is read by its place, and a union would have to be narrowed.
            item = _union(self._type(each, label) for each in places) if self._is_input else Any
        else:
            item = self._type(items, label)
        # Text is itself a sequence of `str`, and must not pass for a list of them.
        return GenericAlias(Sequence if self._is_input and item is not str else list, item)

    def _object(self, schema: Schema, label: str) -> Any:
        others = schema.get("additionalProperties")
        if not self._has_fields(schema):
            value = self._type({} if schema.get("properties") else others, label)
            return GenericAlias(Mapping if self._is_input else dict, (str, value))
        own = _without(schema, *_DEFINITIONS)
        identity = json.dumps([own, *self._reached(own, set())], default=repr)
        if identity not in self._named:
            name = self._new_name(schema.get("title", label))
            self._named[identity] = self.classes[name] = type(name, (), {})
            required = schema.get("required", ())
            fields = [
                Field(key, self._type(part, f"{label} {key}"), key in required, self._doc(part))
                for key, part in schema["properties"].items()
            ]
            self.shapes.append(Shape(name, schema.get("description", ""), fields, bool(others)))
        return self._named[identity]

    def _has_fields(self, schema: Any) -> bool:
        if not isinstance(schema, Mapping) or "properties" not in schema:
            return False
        others = schema.get("additionalProperties")
        if not schema["properties"]:  # A tool with no arguments refuses any, but a result is free.
            return others is False or (self._is_input and not others)
        return self._open_shapes or not others

    def _doc(self, schema: Any) -> str:
        """What a field's schema says beyond its type."""
        return "; ".join(dict.fromkeys(self._notes(schema, set())))

    def _notes(self, schema: Any, seen: set[str]) -> Iterator[str]:
        if not isinstance(schema, Mapping) or self._has_fields(schema):  # A shape has its own.
            return
        if schema.get("description"):
            yield schema["description"]
        for key in _CONSTRAINTS:
            is_of_use = self._is_input or key != "default"
            if is_of_use and schema.get(key) not in (None, *_SAFE_INTEGERS):
                yield f"{key} {json.dumps(schema[key], ensure_ascii=False, default=repr)}"
        inner = [each for key in ("allOf", *_CHOICES) for each in schema.get(key, ())]
        if (reference := schema.get("$ref")) and reference not in seen:
            seen.add(reference)
            inner.append(self._target(reference))
        for each in inner:
            yield from self._notes(each, seen)
        yield from (f"each: {note}" for note in self._notes(schema.get("items"), seen))

    def _reached(self, part: object, seen: set[str]) -> Iterator[Schema]:
        """The definitions that a schema refers to, which tell apart two models of one name."""
        if isinstance(part, dict):
            reference = part.get("$ref")
            if isinstance(reference, str) and reference not in seen:
                seen.add(reference)
                yield self._target(reference)
                yield from self._reached(self._target(reference), seen)
            part = list(part.values())
        if isinstance(part, list):
            for each in part:
                yield from self._reached(each, seen)

    def _new_name(self, title: str) -> str:
        """An identifier in any language. Its ending keeps it apart from all other names."""
        words = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", title))
        stem = words.lstrip("0123456789") + ("Input" if self._is_input else "Output")
        names = chain([stem], (f"{stem}{number}" for number in count(2)))
        return next(each for each in names if each not in self.classes)


def _without(schema: Schema, *keys: str) -> dict[str, Any]:
    return {key: part for key, part in schema.items() if key not in keys}


def _constant(value: object) -> Any:
    if isinstance(value, str | int):
        return Literal[value]
    return type(value) if value is None or isinstance(value, float) else Any


def _union(members: Iterable[Any]) -> Any:
    """Its constants are gathered in one `Literal`."""
    found = list(members)
    if Any in found:
        return Any
    others = [each for each in found if get_origin(each) is not Literal]
    constants = tuple(value for each in found if each not in others for value in get_args(each))
    return Union[(Literal[constants], *others) if constants else tuple(others)]  # noqa: UP007
