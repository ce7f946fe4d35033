"""Changes to pydantic's core schemas, so that what a model writes can be read as that model.

pydantic writes a field by its name and reads it by its alias, writes computed fields that it may
then refuse, and has no form for bytes that are not text.
"""

from base64 import b64decode
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ripresa.protocol.values.scalars import BASE64, bytes_form

if TYPE_CHECKING:
    from pydantic_core import SchemaSerializer, SchemaValidator

Schema: TypeAlias = dict[str, Any]
# Takes a schema whose parts are already changed, and the nearest class's schema around it.
Change: TypeAlias = Callable[[Schema, Schema], Schema]

# Begins a label that pydantic puts in an error's path, and that means nothing to a user.
_HIDDEN = "\0"
# The schemas that list the fields of a class.
FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
_CLASSES = ("model", "dataclass", "typed-dict")
_SUBSCHEMAS = ("schema", "definitions", "fields", "choices", "steps")
# The errors with which strict mode refuses a type's JSON form, once that has been decoded.
_REFUSES_JSON_FORM = {
    *("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"),
    *("tuple_type", "set_type", "frozen_set_type", "dataclass_exact_type"),
}


def holds_schemas(key: object) -> bool:
    return key in _SUBSCHEMAS or str(key).endswith("_schema")


def visible(loc: Iterable[str | int]) -> list[str | int]:
    """The path of one of pydantic's errors, without the labels that `either` adds."""
    return [part for part in loc if not str(part).startswith(_HIDDEN)]


def rewritten(schema: Any, change: Change, enclosing: Schema | None = None) -> Any:
    """A copy with `change` applied to every part, from the inside out."""
    if isinstance(schema, list):
        return [rewritten(each, change, enclosing) for each in schema]
    if isinstance(schema, tuple):  # a union's choice, with its label
        return rewritten(schema[0], change, enclosing), schema[1]
    if schema is None or isinstance(schema, str):  # a dataclass lists the names of its fields
        return schema
    copy = dict(schema)
    enclosing = schema if copy.get("type") in _CLASSES else enclosing
    for key, part in schema.items():
        if key in ("fields", "choices") and isinstance(part, dict):
            copy[key] = {name: rewritten(each, change, enclosing) for name, each in part.items()}
        elif holds_schemas(key):
            copy[key] = rewritten(part, change, enclosing)
        elif key == "serialization" and "schema" in part:
            copy[key] = part | {"schema": rewritten(part["schema"], change, enclosing)}
    # Other schemas refer to this one by name, and must get whatever is now around it.
    reference = {"ref": copy.pop("ref")} if "ref" in copy else {}
    return (change(copy, enclosing or {}) if "type" in copy else copy) | reference


def validator(schema: Schema) -> "SchemaValidator":
    from pydantic_core import SchemaValidator

    # Otherwise pydantic-core takes each class's own validator, and ignores the changes.
    return SchemaValidator(schema, None, _use_prebuilt=False)


def json_reader(schema: Schema, built: "SchemaValidator") -> Callable[..., Any]:
    """A schema's `validate_json`, mended for validators that see their input first.

    pydantic hands those the decoded JSON, and strict mode then no longer takes text for a date or
    a list for a tuple. A value that is refused for nothing else is read again without it.
    """
    from pydantic_core import ValidationError

    def validate_json(text: str | bytes, *, strict: bool) -> Any:
        try:
            return built.validate_json(text, strict=strict)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_context=False)
            if not (all(map(_is_json_form, problems)) and _sees_input_first(schema)):
                raise
        return built.validate_json(text, strict=False)

    return validate_json


def _is_json_form(problem: Any) -> bool:
    if problem["type"] == "is_instance_of":  # An enumeration's member, a `Decimal` or a `UUID`.
        return True
    is_key = problem["loc"][-1:] == ("[key]",)
    return (is_key or problem["type"] in _REFUSES_JSON_FORM) and type(problem["input"]) in (
        str,
        list,
        dict,
    )


def _sees_input_first(schema: Schema) -> bool:
    kinds: set[str] = set()

    def note(part: Schema, enclosing: Schema) -> Schema:
        kinds.add(part["type"])
        return part

    rewritten(schema, note)
    return not kinds.isdisjoint(("function-before", "function-wrap"))


def serializer(schema: Schema, config: Any = None) -> "SchemaSerializer":
    from pydantic_core import SchemaSerializer

    return SchemaSerializer(schema, config, _use_prebuilt=False)


def reading(schema: Schema, enclosing: Schema, *, stored: bool = False) -> Schema:
    """A `Change` for validators. In `stored` state, a key is first of all the one that we wrote."""
    if schema.get("config", {}).get("validate_by_alias") is False:
        # The keys that a field is read from are all given to pydantic as its aliases.
        schema = schema | {"config": schema["config"] | {"validate_by_alias": True}}
    if schema["type"] == "bytes":
        return either(schema, _is_base64, lambda form: b64decode(form[BASE64], validate=True))
    if schema["type"] == "dataclass-field" and schema["schema"]["type"] == "default":
        return schema | {"init": True}  # it is written, whether or not `__init__` takes it
    if schema["type"] in FIELD_LISTS:
        config = enclosing.get("config", {})
        forbids = (
            schema["type"] == "dataclass-args" and config.get("extra_fields_behavior") == "forbid"
        )
        of_subclasses = _fields_below(enclosing["cls"]) if forbids and not stored else set()
        return _without_outputs(_with_all_keys(schema, config, stored), of_subclasses)
    if schema.get("custom_init") and not schema.get("root_model"):
        function = {"type": "no-info", "function": partial(_by_alias, enclosing)}
        return {"type": "function-before", "function": function, "schema": schema}
    return schema


def writing(schema: Schema, enclosing: Schema) -> Schema:
    """A `Change` for serializers."""
    as_text = enclosing.get("config", {}).get("ser_json_bytes", "utf8") == "utf8"
    return written_by(schema, _write_bytes) if schema["type"] == "bytes" and as_text else schema


def either(schema: Schema, is_special: Callable[[Any], bool], read: Callable[[Any], Any]) -> Schema:
    """Also accepts a special form, which `read` turns into a value that `schema` then checks."""
    function = {"type": "no-info", "function": read}
    special = {"type": "function-before", "function": function, "schema": schema}
    return {
        "type": "tagged-union",
        "discriminator": lambda given: _HIDDEN + ("special" if is_special(given) else "usual"),
        "choices": {_HIDDEN + "usual": schema, _HIDDEN + "special": special},
    }


def after(schema: Schema, function: Callable[[Any, Any], Any]) -> Schema:
    """`function` takes the validated value and pydantic's `info`."""
    call = {"type": "with-info", "function": function}
    return {"type": "function-after", "function": call, "schema": schema}


def written_by(schema: Schema, function: Callable[[Any, Any, Any], Any]) -> Schema:
    """`function` takes the value, what writes it as before, and pydantic's `info`."""
    call = {"type": "function-wrap", "function": function, "info_arg": True, "schema": schema}
    return {"type": "any", "serialization": call}


def fields_of(schema: Schema) -> dict[str, Schema]:
    """The fields of a class's schema by name, behind any validators that are around them."""
    while schema["type"] not in FIELD_LISTS:
        schema = schema["schema"]
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def key_written(name: str, field: Schema, config: Schema) -> str:
    return field.get("serialization_alias", name) if config.get("serialize_by_alias") else name


def paths_read(name: str, field: Schema, config: Schema) -> list[list[Any]]:
    """Where pydantic looks for a field, in order."""
    alias = field.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    if isinstance(alias, str):
        alias = [alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") else paths


def _with_all_keys(schema: Schema, config: Schema, stored: bool) -> Schema:
    """Each field is also read from the keys that it may be written to, unless they are taken."""
    fields = fields_of(schema)
    read = {name: paths_read(name, field, config) for name, field in fields.items()}
    written = {name: [[key_written(name, field, config)]] for name, field in fields.items()}
    first, second = (written, read) if stored else (read, written)
    taken = {path[0] for paths in first.values() for path in paths}
    changed = {}
    for name, field in fields.items():
        paths = list(first[name])
        for path in (*second[name], [name], [field.get("serialization_alias", name)]):
            if path[0] not in taken and path not in paths:
                paths.append(path)
        is_aliased = "validation_alias" in field or paths != [[name]]
        changed[name] = field | {"validation_alias": paths} if is_aliased else field
    return _with_fields(schema, changed)


def _fields_below(dataclass: Any) -> set[str]:
    """The fields of a dataclass's subclasses, which a result of its type may have."""
    return {
        name
        for subclass in dataclass.__subclasses__()
        for name in (*getattr(subclass, "__dataclass_fields__", ()), *_fields_below(subclass))
    }


def _without_outputs(schema: Schema, others: set[str]) -> Schema:
    """Accepts and drops `others` and the computed fields, which the class works out for itself."""
    fields = fields_of(schema)
    outputs = {
        each[key]
        for each in schema.get("computed_fields", ())
        for key in ("property_name", "alias")
        if each.get(key) and each[key] not in fields
    } | (others - fields.keys())
    if not outputs or schema["type"] == "typed-dict":
        return schema
    kept = dict(fields)

    def drop(parts: Any, info: Any) -> Any:
        for name in outputs:
            del parts[0][name]
        if schema["type"] == "model-fields":
            parts[2].difference_update(outputs)
        return parts

    ignored = {"type": "default", "schema": {"type": "any"}, "default": None}
    for name in sorted(outputs):
        if schema["type"] == "model-fields":
            kept[name] = {"type": "model-field", "schema": ignored}
        else:
            kept[name] = {"type": "dataclass-field", "name": name, "schema": ignored}
    return after(_with_fields(schema, kept), drop)


def _with_fields(schema: Schema, fields: dict[str, Schema]) -> Schema:
    is_list = isinstance(schema["fields"], list)
    return schema | {"fields": list(fields.values()) if is_list else fields}


def _by_alias(model: Schema, given: Any) -> Any:
    """A model with its own `__init__` is validated by its own schema, which wants the aliases."""
    if not isinstance(given, dict):
        return given
    config, fields = model.get("config", {}), fields_of(model)
    read = {name: paths_read(name, field, config) for name, field in fields.items()}
    taken = {path[0] for paths in read.values() for path in paths}
    aliases = {
        key_written(name, fields[name], config): path[0]
        for name, paths in read.items()
        for path in paths
        if len(path) == 1
    }
    return {key if key in taken else aliases.get(key, key): item for key, item in given.items()}


def _is_base64(given: object) -> bool:
    return isinstance(given, dict) and len(given) == 1 and isinstance(given.get(BASE64), str)


def _write_bytes(value: Any, usual: Callable[[Any], Any], info: Any) -> Any:
    return bytes_form(value) if isinstance(value, bytes) else usual(value)
