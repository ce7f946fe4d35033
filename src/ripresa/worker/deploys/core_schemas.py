"""Describing a signature as an `Offer`, from the pydantic core schema that validates it.

Whatever is not understood here goes into a digest, so that no change to it passes unnoticed.
"""

from decimal import Decimal
from enum import Enum
from typing import Any

from msgspec.structs import replace

from ripresa.protocol.interfaces import Field, Kind, Node, Offer, fits_node
from ripresa.protocol.values import schemas
from ripresa.protocol.values.schemas import Schema
from ripresa.worker.deploys.fingerprints import fingerprint, is_library

_KINDS: dict[str, Kind] = {"none": "null", "bool": "boolean", "int": "integer", "float": "number"}
_KINDS |= {"str": "string", "any": "any"}
_TEXTS = ("date", "time", "datetime", "uuid", "url", "multi-host-url", "bytes", "json")
_ARRAYS = ("list", "deque", "set", "frozenset", "generator")
_MAPPINGS = ("dict", "frozendict", "ordered-dict", "counter")
# Some schemas only wrap another. This gives the key of the inner schema that strict JSON input goes
# to.
_INNER = {"json-or-python": "json_schema", "lax-or-strict": "strict_schema"}
_INNER |= {"definitions": "schema", "custom-error": "schema"}
_BOUNDS = ("ge", "gt", "le", "lt", "min_length", "max_length")
# These keys do not affect what is accepted. `strict` is among them because validation is always
# strict.
_NO_CONSTRAINT = {
    "type",
    "ref",
    "metadata",
    "serialization",
    "strict",
    "fail_fast",
    "computed_fields",
}
_NO_CONSTRAINT |= {
    "json_schema_input_schema",
    "model_name",
    "dataclass_name",
    "field_name",
    "config",
}


def offer_of(schema: Schema, closed: bool) -> Offer:
    """Describe the schema. If `closed`, unlisted keys are refused whatever the schema says."""
    builder = _Builder(schema)
    root = schema["schema"] if schema["type"] == "definitions" else schema
    builder.add(root | {"extra_behavior": "forbid"} if closed else root, {})
    return Offer(tuple(builder.nodes))


class _Builder:
    def __init__(self, root: Schema) -> None:
        self.nodes: list[Node] = []
        self._definitions = {each["ref"]: each for each in root.get("definitions", ())}
        self._indexes: dict[str, int] = {}  # each definition's node, by its name
        # Whether a validator of the object that is being built asks for the other fields.
        self._entangled = False

    def add(self, schema: Schema, config: Schema, watched: bool = False) -> int:
        """Add the nodes for a schema, and return the index of its own node.

        A schema is `watched` if a validator of the app sees its result. Its defaults then go into
        the digest, since a new default could change what that validator accepts.
        """
        kind = schema["type"]
        if kind in _INNER:
            return self.add(schema[_INNER[kind]], config, watched)
        if kind == "default" and not _default_has_effect(schema, config):
            return self.add(schema["schema"], config, watched)
        if kind == "definition-ref":
            name = schema["schema_ref"]
            if name in self._indexes:
                return self._indexes[name]
            self._indexes[name] = len(self.nodes)
            schema = self._definitions[name]
        index = len(self.nodes)
        self.nodes.append(Node())
        self.nodes[index] = self._node(schema, schema.get("config", config), watched)
        return index

    def _node(self, schema: Schema, config: Schema, watched: bool) -> Node:
        kind = schema["type"]
        if kind in schemas.FIELD_LISTS:
            return self._object(schema, config, watched)
        if kind.startswith("function-") or kind in ("model", "dataclass"):
            return self._with_code(schema, config, watched)
        if kind == "default" and _default_has_effect(schema, config):
            digest = fingerprint(self._expanded(schema, {}))
            converters = (digest,) if schema.get("on_error", "raise") != "raise" else ()
            inner = self.add(schema["schema"], config)
            return Node("union", digest, converters=converters, choices=(inner,))
        if kind in _INNER or kind in ("default", "definition-ref"):
            return Node("union", choices=(self.add(schema, config, watched),))
        if kind == "nullable":
            choices = (schema["schema"], {"type": "none"})
            return Node("union", choices=tuple(self.add(c, config, watched) for c in choices))
        if kind in ("union", "tagged-union"):
            return self._union(schema, config, watched)
        node, understood = self._structure(schema, config, watched)
        return self._constrained(node, schema, config, understood)

    def _structure(self, schema: Schema, config: Schema, watched: bool) -> tuple[Node, set[str]]:
        """The node without its constraints, and the keys of the schema that it accounts for."""

        def add(part: Schema | None) -> int:
            return self.add(part or {"type": "any"}, config, watched)

        kind = schema["type"]
        if kind in _ARRAYS:
            return Node("array", rest=add(schema.get("items_schema"))), {"items_schema"}
        if kind in _MAPPINGS:
            keys, rest = add(schema.get("keys_schema")), add(schema.get("values_schema"))
            return Node("object", rest=rest, keys=keys), {"keys_schema", "values_schema"}
        if kind == "tuple":
            count, variadic = len(schema["items_schema"]), schema.get("variadic_item_index")
            if variadic in (None, count - 1):
                items = tuple(map(add, schema["items_schema"]))
                node = Node("array", items=items, bounds={"min_length": count, "max_length": count})
                if variadic is not None:
                    bounds: dict[str, float] = {"min_length": variadic}
                    node = Node("array", items=items[:-1], rest=items[-1], bounds=bounds)
                return node, {"items_schema", "variadic_item_index"}
        if kind == "named-tuple":  # it comes as an array or as an object
            record = self.add(schema | {"type": "typed-dict", "extra_behavior": "forbid"}, config)
            fields = self.nodes[record].fields
            bounds = {"min_length": sum(f.required for f in fields), "max_length": len(fields)}
            items = tuple(each.node for each in fields)
            self.nodes.append(Node("array", fingerprint(bounds), items=items, bounds=bounds))
            return Node("union", choices=(len(self.nodes) - 1, record)), {"fields", "cls"}
        if kind in ("literal", "enum") and not schema.get("missing"):
            listed = schema["expected" if kind == "literal" else "members"]
            allowed = tuple(each.value if isinstance(each, Enum) else each for each in listed)
            if all(map(fits_node, allowed)):
                return Node(values=allowed), {"expected", "members", "cls", "sub_type"}
        if kind in _KINDS:
            return Node(_KINDS[kind]), set()
        return Node("string" if kind in _TEXTS else "any", format=kind), set()

    def _constrained(self, node: Node, schema: Schema, config: Schema, known: set[str]) -> Node:
        """Add to the node its bounds, its digest, and a rule for each other key not in `known`."""
        left = {
            key: self._expanded(schema[key], {}, key)
            for key in schema.keys() - known - _NO_CONSTRAINT
        }
        if schema["type"] == "enum" and schema.get("missing"):
            left["missing"] = schema["missing"]
        if node.kind == "string" or node.format:
            left |= {key: config[key] for key in config if key.startswith(("str_", "val_"))}
        bounds = dict(node.bounds)
        digest = fingerprint([schema["type"], left, bounds, node.values])
        for key in _BOUNDS:
            bound = left.get(key)
            if isinstance(bound, int | float | Decimal) and fits_node(float(bound)):
                del left[key]
                bounds[key] = bound if isinstance(bound, int) else float(bound)
        rules = tuple(f"{key}:{fingerprint(left[key])}" for key in sorted(left))
        return replace(node, digest=digest, bounds=dict(sorted(bounds.items())), rules=rules)

    def _union(self, schema: Schema, config: Schema, watched: bool) -> Node:
        listed, chooser = schema["choices"], schema.get("discriminator")
        # Several tags may lead to one choice, and a choice may come with a label.
        listed = listed.values() if isinstance(listed, dict) else listed
        parts = [each[0] if isinstance(each, tuple) else each for each in listed]
        choices = tuple(dict.fromkeys(self.add(each, config, watched) for each in parts))
        if callable(chooser) and not is_library(chooser):
            digest = fingerprint([chooser, [*schema["choices"]]])
            rules = (f"its discriminator:{fingerprint(chooser)}",)
            return Node("union", digest, rules=rules, choices=choices)
        return Node("union", fingerprint(chooser) if chooser else "", choices=choices)

    def _with_code(self, schema: Schema, config: Schema, watched: bool) -> Node:
        """The node for a validator function, or for a class, whose hooks are validators too."""
        kind, enclosing = schema["type"], _class_in(schema)
        if "function" in schema:
            function = schema["function"]["function"]
            code, is_apps = [function], not is_library(function)
            self._entangled |= is_apps and schema["function"]["type"] == "with-info"
            if str(getattr(function, "__module__", "")).startswith("ripresa."):
                code = []
        else:
            hooks = ["__init__"] if schema.get("custom_init") else []
            if schema.get("post_init"):
                hooks.append("model_post_init" if kind == "model" else "__post_init__")
            code = [getattr(enclosing, hook) for hook in hooks]
            is_apps = not all(map(is_library, code))
        inner = self.add(schema.get("schema", {"type": "any"}), config, watched or is_apps)
        digest = fingerprint([kind, code], enclosing) if code else ""
        runs_first = schema.get("custom_init") or kind not in (
            "function-after",
            "model",
            "dataclass",
        )
        return Node(
            "union",
            digest,
            rules=(f"a validator:{digest}",) if code else (),
            converters=(digest,) if runs_first else (),
            choices=(inner,),
        )

    def _object(self, schema: Schema, config: Schema, watched: bool) -> Node:
        outer, self._entangled = self._entangled, False
        computed = {
            each.get(key)
            for each in schema.get("computed_fields", ())
            for key in ("property_name", "alias")
        }
        fields, defaults = [], []
        declared = schemas.fields_of(schema)
        for name, field in declared.items():
            inner = field["schema"]
            paths = tuple(map(tuple, schemas.paths_read(name, field, config)))
            required = field.get("required", True) and inner["type"] != "default"
            if name in computed or field.get("init") is False:
                fields.append(Field(paths, self.add({"type": "any"}, config), discarded=True))
            else:
                fields.append(Field(paths, self.add(inner, config, watched), required))
            defaults.append((name, inner.get("default"), inner.get("default_factory")))
        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior")
        rest = keys = None
        if extra == "allow":
            rest = self.add(schema.get("extras_schema", {"type": "any"}), config)
            keys = self.add(schema.get("extras_keys_schema", {"type": "any"}), config)
        entangled, self._entangled = self._entangled, outer
        layout = [(each.paths, each.required) for each in fields]
        return Node(
            "object",
            fingerprint([layout, extra, defaults if watched or entangled else None]),
            fields=tuple(fields),
            rest=rest,
            keys=keys,
            closed=extra == "forbid",
            entangled=entangled,
        )

    def _expanded(self, part: Any, seen: dict[str, int], key: str = "schema") -> Any:
        """A part of a schema as plain data that is the same in every process.

        References are replaced by their targets, since their names contain memory addresses.
        """
        if not schemas.holds_schemas(key):
            return part
        if isinstance(part, list | tuple):
            return [self._expanded(each, seen) for each in part]
        if not isinstance(part, dict):
            return part
        if not isinstance(part.get("type"), str):  # fields by name, or choices by tag
            return {name: self._expanded(each, seen) for name, each in part.items()}
        if name := part.get("schema_ref"):
            if name in seen:
                return seen[name]
            seen[name] = len(seen)
            return self._expanded(self._definitions[name], seen)
        kept = {
            k: self._expanded(each, seen, k) for k, each in part.items() if k not in _NO_CONSTRAINT
        }
        return part["type"], kept


def _default_has_effect(default: Schema, config: Schema) -> bool:
    """Whether a field's default does more than stand in for a missing value."""
    is_validated = default.get("validate_default", config.get("validate_default"))
    return bool(is_validated) or default.get("on_error", "raise") != "raise"


def _class_in(schema: Schema) -> type | None:
    while "cls" not in schema and "schema" in schema:
        schema = schema["schema"]
    return schema.get("cls")
