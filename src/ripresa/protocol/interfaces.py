"""An interface: what one version of an app offers to one program, with the signatures.

Workers may run different versions of an app. A run, and each operation sent to an entity, therefore
names the interfaces that it was started or sent with. A worker that cannot take some arguments
looks there to tell a mistake of the program's from a difference between two versions.
"""

from hashlib import blake2b
from typing import TypeAlias

import msgspec
from msgspec import Struct

from ripresa.protocol.operations import Section
from ripresa.protocol.values import Json


class Offer(Struct, frozen=True):
    """One capability, machine, entity operation, role, repo or knowledge source."""

    schema: Json = "{}"  # the JSON Schema of its arguments, without defaults and descriptions
    validators: str = ""  # a digest of the app's own validation code, which no schema shows


# The keys come from `offer_name`.
Interface: TypeAlias = dict[str, Offer]


def offer_name(section: Section, name: str, operation: str = "") -> str:
    """For example "capabilities/mail.send", or "entities/Account.add"."""
    return f"{section}/{name}.{operation}" if operation else f"{section}/{name}"


def digest(interface: Interface) -> str:
    return blake2b(msgspec.json.encode(interface, order="sorted"), digest_size=10).hexdigest()
