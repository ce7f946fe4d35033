"""Keeps the host's tracebacks from the tokens that may not see them."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ripresa.client.tokens import Token
from ripresa.core.run.report import ErrorInfo
from ripresa.protocol.errors import Failure
from ripresa.server.access import may_see_tracebacks

T = TypeVar("T")


def visible_to(token: Token | None, answer: T) -> T:
    """Every answer and event passes through here, so a new route cannot forget to."""
    return answer if token is not None and may_see_tracebacks(token) else _stripped(answer)


def _stripped(value: Any) -> Any:
    """A copy where anything differs, since reports are cached and shared between requests."""
    if isinstance(value, Failure):
        return value.without_details()
    if isinstance(value, ErrorInfo):
        return replace(value, traceback="")
    if isinstance(value, Struct):
        parts = ((name, getattr(value, name)) for name in value.__struct_fields__)
        changes = {name: new for name, old in parts if (new := _stripped(old)) is not old}
        return replace(value, **changes) if changes else value
    # A list of anything but structs is a user's value, which may be large and holds no error.
    if type(value) in (list, tuple) and value and isinstance(value[0], Struct):
        return type(value)(map(_stripped, value))
    return value
