"""An interface: what one version of an app offers to one program, with the signatures.

Workers may run different versions of an app. A run, and each operation sent to an entity, therefore
names the interfaces that it was started or sent with. A worker that cannot take some arguments
looks there to tell a mistake of the program's from a difference between two versions.
"""

from hashlib import blake2b
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from ripresa.protocol.operations import Section
from ripresa.protocol.values import Json

Kind: TypeAlias = Literal[
    "any", "null", "boolean", "integer", "number", "string", "array", "object", "union"
]


def fits_node(value: object) -> bool:
    """Whether a value or a bound can be stored in a node, and come back equal."""
    if isinstance(value, int | float):
        return abs(value) < 2**63
    return value is None or isinstance(value, str)


class Field(Struct, frozen=True, omit_defaults=True):
    """A parameter, or a field of a model."""

    paths: tuple[tuple[str | int, ...], ...]  # every place that it is read from, in order
    node: int
    required: bool = False
    discarded: bool = False  # it is accepted and never used, as a computed field is


class Node(Struct, frozen=True, omit_defaults=True):
    """One type within a signature. It names other nodes by their index, so it may be recursive.

    It may allow more than the real type does, but never less.
    """

    kind: Kind = "any"
    digest: str = ""  # of all that its validation depends on, apart from the nodes that it names
    format: str = ""  # for example "date"
    values: tuple[Any, ...] | None = None  # the only ones that it takes
    bounds: dict[str, int | float] = {}  # ge, gt, le, lt, min_length and max_length
    rules: tuple[str, ...] = ()  # whatever else may refuse a value, each as "name:digest"
    converters: tuple[str, ...] = ()  # digests of code that may change a value before it is checked
    choices: tuple[int, ...] = ()  # of a union. With a single choice, it adds rules to that one.
    fields: tuple[Field, ...] = ()
    items: tuple[int, ...] = ()  # the first items of an array
    rest: int | None = None  # every other item, or the value of every other key
    keys: int | None = None
    closed: bool = False  # other keys are refused, and not ignored
    entangled: bool = False  # the validator of one field can see the others


class Offer(Struct, frozen=True, omit_defaults=True):
    """One capability, machine, entity operation, role, repo or knowledge source."""

    nodes: tuple[Node, ...] = ()  # the first is the object that holds its arguments
    schema: Json = ""  # if it was given as a JSON Schema: that, without defaults and descriptions


# The keys come from `offer_name`.
Interface: TypeAlias = dict[str, Offer]


def offer_name(section: Section, name: str, operation: str = "") -> str:
    """For example "capabilities/mail.send", or "entities/Account.add"."""
    return f"{section}/{name}.{operation}" if operation else f"{section}/{name}"


def digest(interface: Interface) -> str:
    return blake2b(msgspec.json.encode(interface, order="sorted"), digest_size=10).hexdigest()
