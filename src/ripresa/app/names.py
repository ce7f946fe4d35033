"""The rules for the names of capabilities and workflows. Each function returns a valid name."""

import re

from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import checked_name

_CAPABILITY_NAME = re.compile(r"\w[\w.:/-]{0,199}")


def workflow_name(name: str) -> str:
    if "@" in checked_name(name, "workflow name"):
        raise Refused(f"{name!r} is not a valid workflow name: @ is for versions, as in refund@2")
    return name


def capability_name(name: str) -> str:
    if not _CAPABILITY_NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a capability name: use letters, digits and _ . : / -")
    return name
