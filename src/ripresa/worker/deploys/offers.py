"""What this worker's app offers, in the form in which it is stored and compared."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ripresa.protocol import policy, values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.errors import Refused
from ripresa.protocol.interfaces import Interface, Node, Offer, offer_name
from ripresa.protocol.operations import Section
from ripresa.worker.deploys import core_schemas, json_schemas
from ripresa.worker.handlers.base import Handler
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.handlers.shapes import InvalidArguments, Signature, StateShape

_log = logging.getLogger("ripresa")


@dataclass(frozen=True)
class Offers:
    """The app's capabilities, machines, entities and resources, looked up by `offer_name`.

    The app's tables are read at each use, so they may gain entries later.
    """

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    # The names of the roles, the repos and the knowledge sources.
    resources: Mapping[Section, Collection[str]] = field(default_factory=dict)
    _described: dict[Signature | StateShape, Offer] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of entries in the app. Caches use it to notice that the app has grown."""
        return len(self.handlers) + sum(map(len, self.resources.values()))

    def interface(self, manifest: Manifest) -> Interface:
        """Everything in the app that a program with this manifest could use."""
        names = []
        for name, handler in self.handlers.items():
            if isinstance(handler, EntityClass):
                is_own = handler.name.startswith(BUILT_IN_ENTITY)
                if not is_own and policy.matches(handler.name, manifest.entities):
                    names += [offer_name("entities", handler.name, op) for op in handler.signatures]
            # A name with "#" is a phase or a built-in handler, which no program can call.
            elif "#" not in name and policy.matches(name, manifest.capabilities):
                names.append(offer_name("capabilities", name))
        for section, offered in self.resources.items():
            wanted = getattr(manifest, section)
            names += [offer_name(section, name) for name in offered if policy.matches(name, wanted)]
            # A start may name one that only another worker has. Listing it here makes the workers
            # that lack it pass the step on, where they would otherwise fail it.
            names += [offer_name(section, name) for name in wanted if "*" not in name]
        return {name: self.find(name) or Offer() for name in names}

    def find(self, name: str) -> Offer | None:
        """The offer with this name, or None if this app does not have it."""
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

    def has(self, name: str) -> bool:
        """Unlike `find`, this also takes the name of an entity with no operation."""
        section, _, rest = name.partition("/")
        is_entity = section == "entities" and entity_handler(rest) in self.handlers
        return is_entity or self.find(name) is not None

    def refusal(self, name: str, args: bytes | str) -> Exception | None:
        """What a call with these arguments would raise here, before any of it ran."""
        parameters = self._parameters(name)
        if isinstance(parameters, StateShape):
            return _raised(parameters.begin, args)
        return None if parameters is None else _raised(parameters.parse, args)

    def is_refused_by(self, earlier: Offer, name: str, args: bytes | str) -> bool:
        """Whether a tool's earlier JSON Schema refuses the arguments, as the tool would check."""
        parameters = self._parameters(name)
        if not (isinstance(parameters, Signature) and _is_given_as_schema(parameters)):
            return False
        kind: Any = type(parameters)
        signature = kind(name, values.decode(earlier.schema))
        return isinstance(_raised(signature.parse, args), InvalidArguments)

    def state_misfit(self, handler: str, state: bytes | str) -> str | None:
        """Why the class of an entity or of a phase cannot load a stored state."""
        shape = self._shape(handler)
        error = None if shape is None else _raised(shape.load, state)
        return None if error is None else f"the stored state does not fit: {error}"

    def state_risk(self, handler: str, state: bytes | str) -> str | None:
        """What may go wrong later with a stored state that does load."""
        shape = self._shape(handler)
        return None if shape is None else shape.risk(state)

    def _shape(self, handler: str) -> StateShape | None:
        found = self.handlers.get(handler)
        return getattr(found.machine if isinstance(found, Phase) else found, "shape", None)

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
    """The error that `load` raises for this text, or None if it accepts the text."""
    try:
        load(text)
    except Exception as error:  # a validator of the user's may raise anything
        return error
    return None


def _describe(parameters: Signature | StateShape) -> Offer:
    try:
        if isinstance(parameters, Signature) and _is_given_as_schema(parameters):
            return json_schemas.offer_of(parameters.json_schema())
        # A machine's schema allows other keys, for the sake of its stored state. Its params may not
        # have any.
        closed = isinstance(parameters, StateShape)
        return core_schemas.offer_of(parameters.adapter.core_schema, closed)
    except Refused:  # a fault of the app, which each call reports
        return Offer((Node(digest="faulty"),))
    except Exception:
        # It gets a random digest, so that it is never mistaken for an unchanged signature.
        _log.exception("could not describe a signature")
        return Offer((Node(digest=os.urandom(6).hex()),))


def _is_given_as_schema(signature: Signature) -> bool:
    """Whether it is a subclass that is built from a name and a JSON Schema, as for an MCP tool."""
    return type(signature) is not Signature
