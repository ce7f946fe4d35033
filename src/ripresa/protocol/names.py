"""The rules for the names of capabilities and workflows, and the names that definitions have."""

import re
from typing import Any
from weakref import WeakKeyDictionary

from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import checked_name

_CAPABILITY_NAME = re.compile(r"\w[\w.:/-]{0,199}")

# The names of each workflow, machine and entity, by kind. They are kept for the whole process
# because a client of a server is given the function or the class, and has no app to ask.
_REGISTERED: WeakKeyDictionary[Any, dict[str, set[str]]] = WeakKeyDictionary()


def note_name(definition: object, kind: str, name: str) -> None:
    _REGISTERED.setdefault(definition, {}).setdefault(kind, set()).add(name)


def registered_name(definition: object, kind: str) -> str:
    """The name under which an app offers this workflow, machine or entity."""
    names = sorted(_REGISTERED[definition].get(kind, ())) if definition in _REGISTERED else []
    given = getattr(definition, "__qualname__", definition)
    if not names:
        raise Refused(f"{given} is no {kind} of an app: decorate it with @app.{kind}")
    if names[1:]:
        raise Refused(f"{given} is offered as {' and '.join(names)}: give the name that you mean")
    return names[0]


def workflow_name(name: str) -> str:
    if "@" in checked_name(name, "workflow name"):
        raise Refused(f"{name!r} is not a valid workflow name: @ is for versions, as in refund@2")
    return name


def capability_name(name: str) -> str:
    if not _CAPABILITY_NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a capability name: use letters, digits and _ . : / -")
    return name
