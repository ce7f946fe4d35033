"""What this worker's app offers, in the form in which it is stored and compared."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from types import CodeType
from typing import Any

import msgspec

from ripresa.protocol import policy
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.errors import Refused
from ripresa.protocol.interfaces import Interface, Offer, offer_name
from ripresa.protocol.operations import Section
from ripresa.worker.deploys.schemas import without_annotations
from ripresa.worker.handlers.base import Handler
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.handlers.shapes import Signature, StateShape

_JSON_TYPES = {"none": "null", "bool": "boolean", "int": "integer", "float": "number"}
_JSON_TYPES |= {"str": "string"}


@dataclass(frozen=True)
class Offers:
    """It reads the app's own tables at each use, so they may gain entries later."""

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    # The names of the roles, the repos and the knowledge sources.
    resources: Mapping[Section, Collection[str]] = field(default_factory=dict)
    _described: dict[Signature | StateShape, Offer] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.handlers) + sum(map(len, self.resources.values()))

    def interface(self, manifest: Manifest) -> Interface:
        """All that a program with this manifest could use."""
        names = []
        for name, handler in self.handlers.items():
            if isinstance(handler, EntityClass):
                is_own = handler.name.startswith(BUILT_IN_ENTITY)
                if not is_own and policy.matches(handler.name, manifest.entities):
                    names += [offer_name("entities", handler.name, op) for op in handler.signatures]
            elif "#" not in name and policy.matches(name, manifest.capabilities):
                names.append(offer_name("capabilities", name))
        for section, offered in self.resources.items():
            wanted = getattr(manifest, section)
            names += [offer_name(section, name) for name in offered if policy.matches(name, wanted)]
        return {name: self.find(name) or Offer() for name in names}

    def find(self, name: str) -> Offer | None:
        section, _, rest = name.partition("/")
        for each, offered in self.resources.items():
            if each == section:
                return Offer() if rest in offered else None
        parameters = self._parameters(name)
        if parameters is None:
            return None
        if parameters not in self._described:
            self._described[parameters] = _describe(parameters)
        return self._described[parameters]

    def refusal(self, name: str, args: bytes | str) -> Exception | None:
        """What a call with these arguments would raise here, before any of it ran."""
        parameters = self._parameters(name)
        if isinstance(parameters, StateShape):
            return _raised(parameters.begin, args)
        return None if parameters is None else _raised(parameters.parse, args)

    def state_misfit(self, handler: str, state: bytes | str) -> str | None:
        """Why the class of an entity or of a phase cannot load a stored state."""
        found = self.handlers.get(handler)
        owner = found.machine if isinstance(found, Phase) else found
        shape = getattr(owner, "shape", None)
        error = None if shape is None else _raised(shape.load, state)
        return None if error is None else f"the stored state does not fit: {error}"

    def _parameters(self, name: str) -> Signature | StateShape | None:
        section, _, rest = name.partition("/")
        if section == "entities":
            entity, _, operation = rest.rpartition(".")
            handler = self.handlers.get(entity_handler(entity))
            return handler.signatures.get(operation) if isinstance(handler, EntityClass) else None
        handler = self.handlers.get(rest) if section == "capabilities" else None
        if isinstance(handler, Phase):
            return handler.machine.shape
        return handler.signature if isinstance(handler, Capability) else None


def _raised(load: Callable[[bytes | str], object], text: bytes | str) -> Exception | None:
    try:
        load(text)
    except Exception as error:  # a validator of the user's may raise anything
        return error
    return None


def _describe(parameters: Signature | StateShape) -> Offer:
    try:
        adapter = parameters.adapter
        if isinstance(parameters, Signature) and type(parameters) is not Signature:
            schema = parameters.json_schema()  # it was given as a schema, as an MCP tool's is
        elif adapter.is_plain:
            schema = _plain_schema(adapter.core_schema)
        else:
            schema = adapter.json_schema()
    except (Refused, TypeError, RuntimeError):
        # Its types have no JSON Schema, so only the names of its parameters can be compared.
        names = {"type": "object", "properties": {name: {} for name in _names(parameters)}}
        return Offer(msgspec.json.encode(names).decode())
    if isinstance(parameters, StateShape):  # its state keeps other keys, and its params do not
        schema = schema | {"additionalProperties": False}
    text = msgspec.json.encode(without_annotations(schema)).decode()
    code = "".join(sorted(set(_validators(adapter.core_schema))))
    return Offer(text, code and blake2b(code.encode(), digest_size=8).hexdigest())


def _names(parameters: Signature | StateShape) -> list[str]:
    try:
        schema = parameters.adapter.core_schema
    except Refused:  # a fault of the app, which each call reports
        return []
    return list(schema.get("schema", schema).get("fields", ()))


def _plain_schema(core: dict[str, Any]) -> dict[str, Any]:
    """What pydantic would write for JSON's own types. Importing it would double start-up time."""
    match core["type"]:
        case "typed-dict":
            fields = core["fields"]
            return {
                "type": "object",
                "properties": {
                    name: _plain_schema(each["schema"]) for name, each in fields.items()
                },
                "required": [name for name, each in fields.items() if each["required"]],
                "additionalProperties": core["extra_behavior"] == "allow",
            }
        case "list":
            return {"type": "array", "items": _plain_schema(core["items_schema"])}
        case "dict":
            return {"type": "object", "additionalProperties": _plain_schema(core["values_schema"])}
        case "literal":
            return {"type": "string", "enum": core["expected"]}
        case "nullable":
            return {"anyOf": [_plain_schema(core["schema"]), {"type": "null"}]}
        case "union":
            return {"anyOf": [_plain_schema(each) for each in core["choices"]]}
    return {"type": _JSON_TYPES[core["type"]]} if core["type"] in _JSON_TYPES else {}


def _validators(core: Any) -> Iterator[str]:
    """The code of each function of the app's that a core schema calls as it validates."""
    if isinstance(core, dict):
        for key, value in core.items():
            if key not in ("metadata", "serialization", "default", "default_factory"):
                yield from _validators(value)
    elif isinstance(core, list | tuple):
        for each in core:
            yield from _validators(each)
    elif isinstance(core, type):
        for hook in ("__post_init__", "model_post_init"):
            yield from _validators(getattr(core, hook, None))
    elif hasattr(core, "__code__") and not str(core.__module__).startswith(("pydantic", "ripresa")):
        yield _text_of(core.__code__)


def _text_of(code: CodeType) -> str:
    """The same in every process, and after the function has moved within its file."""
    constants = [
        _text_of(each) if isinstance(each, CodeType) else repr(each)
        for constant in code.co_consts
        for each in (sorted(constant, key=repr) if isinstance(constant, frozenset) else [constant])
    ]
    return f"{code.co_code.hex()} {code.co_names} {constants}"
