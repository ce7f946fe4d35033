"""Converting a state's fields to and from stored JSON.

Most states are read and written by pydantic-core alone. A state that has marks (see `marks.py`), or
fields that this code's classes lack, takes a second validator and serializer, which are slower
because they call Python for each object. All of them are built by rewriting the state's schema:
`enclosing` is the schema of the class that a part of it belongs to.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ripresa.protocol.values import schemas
from ripresa.protocol.values.adapter import Adapter
from ripresa.protocol.values.comparison import zone_name
from ripresa.protocol.values.schemas import Schema
from ripresa.worker.handlers import marks

if TYPE_CHECKING:
    from pydantic_core import SchemaSerializer, SchemaValidator

# A class with a migration adds this key to its state. The value lists the stored fields that the
# class itself lacked. Those cannot be its new names for an older class's fields, which is what
# `Storage._refuse_renamed` needs to know. The code calls this entry the stamp.
MIGRATES = "$migrates"
_STAMP = {"type": "typed-dict-field", "schema": {"type": "list"}, "required": False}

_TIME_TYPES: dict[str, Any] = {"datetime": datetime, "time": time}


@dataclass
class Unknown:
    """The stored fields that the classes lack, each with the object that it was found in."""

    # Every model and dataclass that was read, by id, with its unknown fields. The object is kept
    # here so that its id is not reused.
    objects: dict[int, tuple[Any, dict[str, Any]]] = field(default_factory=dict)
    # The unknown fields of the object that is being built, until `_note_object` files them.
    latest: dict[str, Any] = field(default_factory=dict)


@dataclass
class Writing:
    """The options of one pass of the serializer, and the objects that it has met."""

    unknown: Unknown
    shown: bool = False  # whether it is for display rather than for the store
    # By id, each object with its class, which for a `TypedDict` is not its type.
    objects: dict[int, tuple[Any, type]] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)  # the unknown fields that this pass wrote


class Codec:
    def __init__(self, adapter: Adapter) -> None:
        self._schema = _with_stamp(adapter.declared_schema)
        self._config = adapter.config
        self._exact = self._validator(_reading_exactly).validate_json

    def read_plain(self, text: str | bytes) -> dict[str, Any] | None:
        """The quick way to read. None if the text has marks or unknown fields, or is not valid."""
        if (marks.MARK in text) if isinstance(text, str) else (marks.MARK.encode() in text):
            return None
        try:
            fields: dict[str, Any] = self._exact(text, strict=True)
        except Exception:  # the caller then uses `read`, which reports the error
            return None
        return fields

    def read(self, text: str | bytes, unknown: Unknown) -> dict[str, Any]:
        fields: dict[str, Any] = self._reader.validate_json(text, strict=True, context=unknown)
        return fields

    def write_plain(self, fields: dict[str, Any]) -> str:
        return self._plain_writer.to_json(fields, warnings=False, round_trip=True).decode()

    def write(self, fields: dict[str, Any], writing: Writing) -> str:
        data = self._writer.to_json(
            fields, warnings=False, round_trip=not writing.shown, context=writing
        )
        return data.decode()

    @cached_property
    def enums(self) -> dict[type, set[str]]:
        """For each enum in the state's types, the kinds of schema that it is directly inside."""
        named: dict[str, type] = {
            each["ref"]: each["cls"]
            for each in self._schema.get("definitions", ())
            if each["type"] == "enum"
        }
        found: dict[type, set[str]] = {}

        def note(schema: Schema, enclosing: Schema) -> Schema:
            choices = schema["choices"] if schema["type"] == "union" else [schema.get("schema", {})]
            for choice in choices:
                part = choice[0] if isinstance(choice, tuple) else choice
                is_enum = part.get("type") == "enum"
                if kind := part["cls"] if is_enum else named.get(part.get("schema_ref")):
                    found.setdefault(kind, set()).add(schema["type"])
            return schema

        schemas.rewritten(self._schema, note)
        return found

    @cached_property
    def _reader(self) -> "SchemaValidator":
        return self._validator(_reading)

    @cached_property
    def _plain_writer(self) -> "SchemaSerializer":
        return self._serializer(_without_strays)

    @cached_property
    def _writer(self) -> "SchemaSerializer":
        return self._serializer(_writing)

    def _validator(self, change: schemas.Change) -> "SchemaValidator":
        return schemas.validator(schemas.rewritten(self._schema, change))

    def _serializer(self, change: schemas.Change) -> "SchemaSerializer":
        schema = schemas.rewritten(self._schema, change)
        return schemas.serializer(schema, self._config)


def _with_stamp(schema: Schema) -> Schema:
    if schema["type"] == "definitions":
        return schema | {"schema": _with_stamp(schema["schema"])}
    return schema | {"fields": schema["fields"] | {MIGRATES: _STAMP}}


def _leaves_extras_to_us(enclosing: Schema) -> bool:
    """Whether unknown fields are kept here. They are, unless the class allows or forbids them."""
    kind = enclosing.get("cls")
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    is_the_state = getattr(kind, "__module__", None) == Adapter.__module__
    return is_the_state or config.get("extra") in (None, "ignore")


def _with_extras(schema: Schema, enclosing: Schema, behavior: str) -> Schema:
    if schema["type"] in schemas.FIELD_LISTS and _leaves_extras_to_us(enclosing):
        return schema | {"extra_behavior": behavior}
    return schema


def _has_fields(schema: Schema) -> bool:
    return schema["type"] in ("model", "dataclass") and not schema.get("root_model")


def _reading_exactly(schema: Schema, enclosing: Schema) -> Schema:
    """Rewrite a schema for the quick reader, which fails on any unknown field."""
    changed = schemas.reading(_with_extras(schema, enclosing, "forbid"), enclosing, stored=True)
    if schema.get("custom_init") and _has_fields(schema) and _leaves_extras_to_us(enclosing):
        return _around_own_init(changed, schema)
    return changed


def _reading(schema: Schema, enclosing: Schema) -> Schema:
    """Rewrite a schema for the full reader, which unpacks marks and sets unknown fields aside."""
    kind = schema["type"]
    if kind == "any":
        return schemas.after(schema, lambda value, info: marks.unpack(value))
    if kind == "dict" and _has_any_keys(schema):
        keys = schemas.after({"type": "any"}, lambda key, info: marks.unpack_key(key))
        return schema | {"keys_schema": keys}
    if kind in _TIME_TYPES:
        return schemas.either(schema, marks.has_zone, partial(marks.read_moment, _TIME_TYPES[kind]))
    changed = schemas.reading(_with_extras(schema, enclosing, "allow"), enclosing, stored=True)
    if kind == "typed-dict" or not _leaves_extras_to_us(enclosing):
        return changed  # a dict has room for any key
    if kind == "model-fields":
        return schemas.after(changed, _take_from_model)
    if kind == "dataclass-args":
        return schemas.after(changed, partial(_take_from_dataclass, set(schemas.fields_of(schema))))
    if _has_fields(schema):
        made = _around_own_init(changed, schema) if schema.get("custom_init") else changed
        return schemas.after(made, _note_object)
    return changed


def _has_any_keys(schema: Schema) -> bool:
    """Whether a dict's keys are untyped. Their schema has been wrapped by the rewrite already."""
    keys = schema.get("keys_schema", {})
    inner = keys.get("schema") or keys.get("serialization", {}).get("schema") or {}
    return bool(inner.get("type") == "any")


def _take_from_model(parts: Any, info: Any) -> Any:
    """Move a model's unknown fields to `Unknown.latest`, so that the app's code never sees them."""
    fields, extras, given = parts
    info.context.latest = extras
    return fields, None, given - extras.keys()


def _take_from_dataclass(names: set[str], parts: Any, info: Any) -> Any:
    fields = parts[0]
    info.context.latest = {name: fields.pop(name) for name in list(fields) if name not in names}
    return parts


def _around_own_init(changed: Schema, model: Schema) -> Schema:
    """Catch the unknown fields of a model with its own `__init__`, which would drop them."""
    known = {
        path[0]
        for name, each in schemas.fields_of(model).items()
        for path in schemas.paths_read(name, each, {})
    }

    def make(given: Any, usual: Callable[[Any], Any], info: Any) -> Any:
        extras = {k: v for k, v in given.items() if k not in known} if type(given) is dict else {}
        made = usual(given)
        if info.context is not None:
            info.context.latest = extras
        elif extras:
            raise ValueError("it has other fields")
        return made

    function = {"type": "with-info", "function": make}
    return {"type": "function-wrap", "function": function, "schema": changed}


def _note_object(made: Any, info: Any) -> Any:
    """File the unknown fields that were just set aside under the object that they came from."""
    unknown: Unknown = info.context
    unknown.objects.setdefault(id(made), (made, unknown.latest))
    unknown.latest = {}
    return made


def _without_strays(schema: Schema, enclosing: Schema) -> Schema:
    """Stop a dataclass from inheriting `extra="allow"`, with which it writes any attribute."""
    return _with_extras(schema, enclosing, "allow" if schema["type"] == "typed-dict" else "ignore")


def _writing(schema: Schema, enclosing: Schema) -> Schema:
    """Rewrite a schema for the full writer, which adds marks and puts unknown fields back."""
    schema = _without_strays(schema, enclosing)
    kind = schema["type"]
    if kind == "typed-dict" and _leaves_extras_to_us(enclosing):
        return schemas.written_by(schema, partial(_write_dict, schema))
    if _has_fields(schema) and _leaves_extras_to_us(enclosing):
        return schemas.written_by(schema, _write_object)
    if "serialization" in schema:
        return schema
    if kind == "any":
        return schemas.written_by(schema, lambda value, usual, info: marks.pack(value))
    if kind == "dict" and _has_any_keys(schema):
        keys = schemas.written_by({"type": "any"}, lambda key, usual, info: marks.pack_key(key))
        return schema | {"keys_schema": keys}
    if kind in _TIME_TYPES:
        return schemas.written_by(schema, partial(_write_moment, _TIME_TYPES[kind]))
    return schemas.writing(schema, enclosing)


def _write_moment(kind: Any, value: Any, usual: Callable[[Any], Any], info: Any) -> Any:
    if isinstance(value, kind) and not info.context.shown and (zone_name(value) or value.fold):
        return marks.write_moment(value)
    return usual(value)


def _write_dict(schema: Schema, value: Any, usual: Callable[[Any], Any], info: Any) -> Any:
    writing: Writing = info.context
    form = usual(value)
    if isinstance(value, dict):
        others = {key: item for key, item in value.items() if key not in schema["fields"]}
        writing.names.update(others)
        if MIGRATES not in schema["fields"]:  # it is not the state itself
            writing.objects[id(value)] = value, schema["cls"]
            writing.unknown.objects.setdefault(id(value), (value, others))
    return form


def _write_object(value: Any, usual: Callable[[Any], Any], info: Any) -> Any:
    writing: Writing = info.context
    form = usual(value)
    writing.objects[id(value)] = value, type(value)
    _, extras = writing.unknown.objects.get(id(value), (None, {}))
    if extras and isinstance(form, dict):
        for name in extras.keys() & form.keys():  # the class's own serializer writes this one
            del extras[name]
        writing.names.update(extras)
        return form | extras
    return form
