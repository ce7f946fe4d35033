"""An offer's nodes in the form in which they are compared: a type is a flat list of options."""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

from ripresa.protocol.interfaces import Field, Node, Offer

Type: TypeAlias = tuple["Option", ...]

_DESCRIBED_DEPTH = 3


class Option:
    """One alternative of a type: `int | str` has two options, and `int` has one.

    It is a node that is not a union, with the digests, rules and converters of the unions and
    validators that enclose it.
    """

    def __init__(self, graph: "_Graph", node: Node, around: tuple[Node, ...]) -> None:
        self.type_at = graph.type_at
        self.node = node
        self.kind = node.kind
        layers = (*around, node)
        self.digests = [each.digest for each in layers if each.digest]
        self.rules = {rule for each in layers for rule in each.rules}
        self.converters = [converter for each in layers for converter in each.converters]

    @cached_property
    def fields(self) -> dict[str | int, Field]:
        """An object's fields by input key. A field with aliases appears under each of them."""
        return {path[0]: field for field in self.node.fields for path in field.paths}

    @property
    def rest(self) -> Type | None:
        return None if self.node.rest is None else self.type_at(self.node.rest)

    def child(self, part: str | int) -> Type | None:
        """The type of one item, or of one key's value. None if that is not read."""
        if self.kind == "any":
            return ANY
        if isinstance(part, int):
            items = self.node.items
            return self.type_at(items[part]) if part < len(items) else self.rest
        if field := self.fields.get(part):
            # A longer path leads to somewhere inside the key's value.
            return self.type_at(field.node) if (part,) in field.paths else ANY
        return self.rest

    def children(self) -> list[Type]:
        node = self.node
        indexes = (*(field.node for field in node.fields), *node.items, node.rest, node.keys)
        return [self.type_at(index) for index in indexes if index is not None]


class _Graph:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._nodes = nodes
        self._types: dict[int, Type] = {}

    def type_at(self, index: int) -> Type:
        if index not in self._types:
            self._types[index] = tuple(self._options(index, (), set()))
        return self._types[index]

    def _options(self, index: int, around: tuple[Node, ...], seen: set[object]) -> Iterator[Option]:
        node = self._nodes[index]
        # A union may contain itself, or include one choice in several ways.
        visit = index, frozenset(each.digest for each in around if each.digest)
        if visit in seen:
            return
        seen.add(visit)
        if node.kind != "union":
            yield Option(self, node, around)
        for choice in node.choices:
            yield from self._options(choice, (*around, node), seen)


ANY = _Graph((Node(),)).type_at(0)


def arguments_of(offer: Offer) -> Type:
    """The type of the object that holds a call's arguments."""
    return _Graph(offer.nodes).type_at(0) if offer.nodes else ANY


def are_same(one: Option, other: Option) -> bool:
    """Whether nothing differs between them, at any depth."""
    pending, seen = [(one, other)], set()
    while pending:
        pair = before, after = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        old, new = before.children(), after.children()
        if before.digests != after.digests or [*map(len, old)] != [*map(len, new)]:
            return False
        for types in zip(old, new, strict=True):
            pending += zip(*types, strict=True)
    return True


def describe(options: Type, depth: int = 1) -> str:
    """The type as it is shown in messages, as in `string | null`."""
    return " | ".join(dict.fromkeys(_describe(each, depth) for each in options))


def describe_fields(option: Option, depth: int = 0) -> str:
    """An object's fields as they are shown in messages, as in `to: string, cc?: string`."""
    return ", ".join(
        f"{field.paths[0][0]}{'' if field.required else '?'}: "
        + describe(option.type_at(field.node), depth + 1)
        for field in option.node.fields
        if not field.discarded
    )


def _describe(option: Option, depth: int) -> str:
    node = option.node
    if node.values is not None:
        return " | ".join(map(repr, node.values))
    if node.fields and depth < _DESCRIBED_DEPTH:
        return f"{{{describe_fields(option, depth)}}}"
    if node.kind == "array" and depth < _DESCRIBED_DEPTH:
        return f"[{', '.join(describe(each, depth + 1) for each in option.children())}]"
    return node.format or node.kind
