"""The JSON forms of single values that JSON has no type for."""

from base64 import b64encode
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

# The only key of the object that stands for bytes that are not text.
BASE64 = "$base64"


def scalar_form(value: Any) -> Any:
    """The value itself if it has no such form."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, bytes | bytearray):
        return bytes_form(value)
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__index__(value)
    if isinstance(value, float):
        return float.__float__(value)
    return value


def bytes_form(data: bytes | bytearray) -> str | dict[str, str]:
    """Text if they are UTF-8, which is how pydantic reads and writes bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {BASE64: b64encode(data).decode()}
