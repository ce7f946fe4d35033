"""Describing a signature as an `Offer`, from a JSON Schema such as an MCP tool has.

The offer keeps the schema, and that alone decides whether some arguments are refused. The offer's
nodes serve to describe the signature in messages, and to find risks and ignored fields. A keyword
that a node cannot express is kept as a digest in its `rules`, so a change to it is still noticed.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from ripresa.protocol.interfaces import Field, Node, Offer, fits_node
from ripresa.worker.deploys.fingerprints import fingerprint

# These keywords do not affect what is accepted, and a default may be a secret, so they are never
# stored.
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_COMBINATORS = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}
# With one of these keywords, an object may accept keys that its `properties` do not list.
_OPENING = _COMBINATORS | {"patternProperties", "unevaluatedProperties"}
# The value of each of these keywords maps names to schemas.
_NAMED = {"properties", "patternProperties", "$defs", "definitions"}
_NAMED |= {"dependentSchemas", "dependencies"}
# The value of each of these keywords is a schema, or a list of schemas.
_NESTED = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"}
_NESTED |= {"items", "prefixItems", "additionalItems", "unevaluatedItems"}
_NESTED |= {"additionalProperties", "unevaluatedProperties"}
# These keywords stay in the stored schema, but add no constraint to a node.
_NO_CONSTRAINT = {"$defs", "definitions", "$schema", "$id", "discriminator", "format"}
_BOUNDS = {"minimum": "ge", "exclusiveMinimum": "gt", "maximum": "le", "exclusiveMaximum": "lt"}
_BOUNDS |= dict.fromkeys(("minLength", "minItems"), "min_length")
_BOUNDS |= dict.fromkeys(("maxLength", "maxItems"), "max_length")


def offer_of(document: dict[str, Any]) -> Offer:
    document = _without_annotations(document)
    builder = _Builder(document)
    builder.add(document)
    return Offer(tuple(builder.nodes), msgspec.json.encode(document, order="sorted").decode())


class _Builder:
    def __init__(self, document: dict[str, Any]) -> None:
        self.nodes: list[Node] = []
        self._document = document
        # Each schema's node, by the schema's id. The schema is kept so that its id is not reused.
        self._indexes: dict[int, tuple[Any, int]] = {}

    def add(self, schema: Any) -> int:
        if id(schema) not in self._indexes:
            index = len(self.nodes)
            self._indexes[id(schema)] = schema, index
            self.nodes.append(Node())
            self.nodes[index] = self._node(schema)
        return self._indexes[id(schema)][1]

    def _node(self, schema: Any) -> Node:
        if not isinstance(schema, dict):
            return Node(values=()) if schema is False else Node()
        left = {key: value for key, value in schema.items() if key not in _NO_CONSTRAINT}
        match left:
            case {"type": list(kinds)}:
                choices = [schema | {"type": kind} for kind in kinds]
            case {"$ref": str(pointer)} if len(left) == 1:
                choices = [self._target(pointer)]
            case {"anyOf": choices} | {"oneOf": choices} | {"allOf": [_] as choices} if (
                len(left) == 1
            ):
                pass
            case _:
                return self._single(schema, left)
        return Node("union", choices=tuple(map(self.add, choices)))

    def _single(self, schema: dict[str, Any], left: dict[str, Any]) -> Node:
        """The node for a schema that is not a union.

        Each keyword that the node expresses is removed from `left`, and the rest become its rules.
        """
        kind = left.pop("type", "object" if "properties" in left else "any")
        node = Node(kind)
        if kind == "object":
            required = left.pop("required", ())
            properties = dict.fromkeys(required, True) | left.pop("properties", {})
            fields = [Field(((n,),), self.add(s), n in required) for n, s in properties.items()]
            # A server ignores a key that is not listed, unless another keyword may provide for it.
            is_open = "properties" not in schema or bool(left.keys() & _OPENING)
            others = left.pop("additionalProperties", is_open or None)
            rest = None if others is None or others is False else self.add(others)
            closed = others is False or (others is None and schema is self._document)
            node = replace(node, fields=tuple(fields), rest=rest, closed=closed)
        elif kind == "array" and not isinstance(left.get("items"), list):
            items = tuple(map(self.add, left.pop("prefixItems", ())))
            node = replace(node, items=items, rest=self.add(left.pop("items", True)))
        if "enum" in left and all(map(fits_node, left["enum"])):
            node = replace(node, values=tuple(left.pop("enum")))
        elif "const" in left and fits_node(left["const"]):
            node = replace(node, values=(left.pop("const"),))
        bounds = {
            name: left.pop(keyword)
            for keyword, name in _BOUNDS.items()
            if type(left.get(keyword)) in (int, float) and fits_node(left[keyword])
        }
        rules = (f"{k}:{fingerprint(self._expanded({k: left[k]}, {}))}" for k in sorted(left))
        return replace(node, bounds=bounds, rules=tuple(rules))

    def _expanded(self, schema: Any, seen: dict[str, int]) -> Any:
        """The schema with the target of each reference included, the first time that it is met."""
        expanded = _mapped(schema, lambda part: self._expanded(part, seen))
        pointer = schema.get("$ref") if isinstance(schema, dict) else None
        if isinstance(pointer, str) and pointer not in seen:
            seen[pointer] = len(seen)
            return expanded, self._expanded(self._target(pointer), seen)
        return expanded

    def _target(self, pointer: str) -> Any:
        """The schema that a reference points to.

        If that cannot be found, a digest of the whole document stands in for it, since a change to
        any part might matter.
        """
        start, *parts = unquote(pointer).split("/")
        found: Any = self._document
        try:
            for part in parts:
                key = part.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, TypeError, ValueError):
            start = ""
        return found if start == "#" else {"a reference": fingerprint(self._document)}


def _without_annotations(schema: Any) -> Any:
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    return _mapped(schema, _without_annotations)


def _mapped(schema: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to each schema that is directly inside it."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            copy[keyword] = {name: change(each) for name, each in value.items()}
        elif keyword in _NESTED:
            copy[keyword] = [*map(change, value)] if isinstance(value, list) else change(value)
    return copy
