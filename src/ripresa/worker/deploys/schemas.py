"""Comparing the JSON Schemas of two versions of one signature.

Where a comparison is not certain it reports a difference. The cost of that is a step that waits
for another worker, which loses nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]
Path: TypeAlias = Sequence[str | int]

# These decide nothing, and a default may well be a secret, so they are never stored.
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "discriminator"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_DATA = {"enum", "const"}
# The keywords that `differences` understands. Any other has to be the same on both sides.
_COMPARED = {"type", "properties", "required", "additionalProperties", "items", "enum", "const"}
_COMPARED |= {"prefixItems", "$defs", "definitions"}


def without_annotations(node: Any) -> Any:
    if isinstance(node, list):
        return [without_annotations(each) for each in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for keyword, value in node.items():
        if keyword in _NAMED_SCHEMAS:
            kept[keyword] = {name: without_annotations(each) for name, each in value.items()}
        elif keyword not in _ANNOTATIONS:
            kept[keyword] = value if keyword in _DATA else without_annotations(value)
    return kept


@dataclass(frozen=True)
class Schema:
    """A node of a schema, with the document in which its references are looked up."""

    node: Node
    document: Node

    @classmethod
    def of(cls, document: Node) -> "Schema":
        return cls(document, document).at(document)

    def at(self, node: Any) -> "Schema":
        if not isinstance(node, dict):
            return Schema({} if node else {"enum": []}, self.document)
        section, _, name = node.get("$ref", "").removeprefix("#/").partition("/")
        return Schema(self.document.get(section, {}).get(name, node), self.document)

    @property
    def choices(self) -> list["Schema"]:
        listed = self.node.get("anyOf") or self.node.get("oneOf")
        return [each for node in listed for each in self.at(node).choices] if listed else [self]

    @property
    def fields(self) -> dict[str, "Schema"]:
        return {name: self.at(node) for name, node in self.node.get("properties", {}).items()}

    @property
    def required(self) -> set[str]:
        return set(self.node.get("required", ()))

    @property
    def other_fields(self) -> "Schema | None":
        """None if a key beyond `fields` is refused, or is ignored, as a model does by default."""
        others = self.node.get("additionalProperties", "properties" not in self.node)
        return None if others is False else self.at({} if others is True else others)

    @property
    def not_null(self) -> "Schema":
        others = [each for each in self.choices if each.node.get("type") != "null"]
        return others[0] if len(others) == 1 else self

    def child(self, part: str | int) -> "Schema | None":
        """The schema of one field or item; None if this one does not say."""
        schema = self.not_null
        kind = schema.node.get("type")
        if kind == "array" and isinstance(part, int) and "prefixItems" not in schema.node:
            return schema.at(schema.node.get("items", {}))
        if kind == "object" and isinstance(part, str):
            return schema.fields.get(part) or schema.other_fields
        return None

    def describe(self, depth: int = 0) -> str:
        """For people, as in `to: string, cc?: string`."""
        if len(choices := self.choices) > 1:
            return " | ".join(each.describe(depth) for each in choices)
        if "properties" in self.node and depth < 3:
            fields = ", ".join(
                f"{name}{'' if name in self.required else '?'}: {schema.describe(depth + 1)}"
                for name, schema in self.fields.items()
            )
            return f"{{{fields}}}" if depth else fields
        if (allowed := _constants(self.node)) is not None:
            return " | ".join(map(repr, allowed))
        if "items" in self.node and depth < 3:
            return f"[{self.at(self.node['items']).describe(depth + 1)}]"
        return str(self.node.get("format") or self.node.get("type", "any"))


def differences(
    old: Schema, new: Schema, path: str = "args", seen: frozenset[tuple[int, int]] = frozenset()
) -> Iterator[str]:
    """The ways in which `new` may refuse, or ignore, a value that `old` takes."""
    pair = id(old.node), id(new.node)
    if not new.node or pair in seen:  # a model that contains itself is compared once
        return
    seen |= {pair}
    changed = f"{path} has changed from {old.describe(1)} to {new.describe(1)}"
    if len(old.choices) > 1 or len(new.choices) > 1:
        for before in old.choices:
            found = [[*differences(before, after, path, seen)] for after in new.choices]
            if all(found):
                is_optional = len(new.not_null.choices) == 1 and before == old.not_null
                yield from (
                    differences(before, new.not_null, path, seen) if is_optional else [changed]
                )
                return
    elif not _takes_same_kind(old.node, new.node):
        yield changed
    elif rules := _other_rules(old.node, new.node):
        yield f"{path} has another rule for {', '.join(rules)}"
    elif old.node.get("type") == "object":
        yield from _field_differences(old, new, path, seen)
    elif old.node.get("type") == "array":
        before_items, after_items = _items(old), _items(new)
        if len(before_items) != len(after_items):
            yield changed
        for before, after in zip(before_items, after_items, strict=False):
            yield from differences(before, after, f"{path}[]", seen)


def refused_before(old: Schema, new: Schema, kind: str, path: Path) -> bool:
    """Whether `old` surely shares a complaint that pydantic has made under `new`."""
    for depth, part in enumerate(path):
        is_last = depth == len(path) - 1
        if is_last and kind == "missing" and part in new.not_null.required:
            return part in old.not_null.required
        before, after = old.child(part), new.child(part)
        if is_last and kind == "extra_forbidden" and "properties" in old.not_null.node:
            return before is None and old.not_null.node.get("additionalProperties") is False
        if before is None or after is None:
            break
        old, new = before, after
    return not any(differences(old, new))


def ignored(value: Any, old: Schema, new: Schema, path: str = "args") -> Iterator[str]:
    """The parts of `value` that `old` reads, and that `new` would drop without an error."""
    if isinstance(value, dict | list) and len(new.not_null.choices) > 1:
        # Which choice of a union takes the value is not known here, so each is assumed to.
        yield from (each for each in differences(old, new, path))
        return
    parts = enumerate(value) if isinstance(value, list) else ()
    for part, item in value.items() if isinstance(value, dict) else parts:
        before, after = old.child(part), new.child(part)
        place = f"{path}[{part}]" if isinstance(part, int) else f"{path}.{part}"
        if before is not None and after is not None:
            yield from ignored(item, before, after, place)
        elif before is not None and new.not_null.node.get("type") == "object":
            yield f"{place} would be ignored"
        elif before is None and after is None:
            # A schema lists a field under its alias, and a program may give it by its name.
            yield from differences(old, new, path)
            return


def _field_differences(
    old: Schema, new: Schema, path: str, seen: frozenset[tuple[int, int]]
) -> Iterator[str]:
    for name in sorted(new.required - old.required):
        yield f"{path}.{name} is now required"
    for name, before in old.fields.items():
        if (after := new.child(name)) is None:
            yield f"{path}.{name} is no longer taken"
        else:
            yield from differences(before, after, f"{path}.{name}", seen)
    if (others := old.other_fields) is not None:
        if new.other_fields is None:
            yield f"{path} no longer takes keys of any name"
        else:
            yield from differences(others, new.other_fields, f"{path}.*", seen)


def _takes_same_kind(old: Node, new: Node) -> bool:
    before, after = _constants(old), _constants(new)
    if after is not None:
        return before is not None and all(each in after for each in before)
    kinds = old.get("type"), new.get("type")
    return kinds[0] == kinds[1] or kinds == ("integer", "number")


def _other_rules(old: Node, new: Node) -> list[str]:
    return sorted(name for name in new.keys() - _COMPARED if new[name] != old.get(name))


def _constants(node: Node) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def _items(array: Schema) -> list[Schema]:
    return [
        array.at(each) for each in (*array.node.get("prefixItems", ()), array.node.get("items", {}))
    ]
