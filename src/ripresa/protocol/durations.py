"""Durations ("90s", "1h30m") and moments (epoch seconds or ISO 8601), as users write them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeAlias

import msgspec

from ripresa.protocol.errors import Refused

Duration: TypeAlias = float | str | timedelta
# In a record or a file of settings, where a timedelta is ISO 8601 text.
JsonDuration: TypeAlias = float | str
Moment: TypeAlias = float | str

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,12})?) ?(ms|s|m|h|d|w) ?")
_DURATION = re.compile(f"-?(?:{_PART.pattern}){{1,6}}")
LONGEST_SECONDS = 1000 * 365 * 86_400


def seconds(duration: Duration) -> float:
    length = _signed_seconds(duration)
    if not 0 <= length <= LONGEST_SECONDS:
        raise Refused(f"a duration must be between 0 and 1,000 years, and this is {length} s")
    return float(length)


def seconds_left(duration: Duration) -> float:
    """For a timeout or a pause. It is often worked out from a moment, which may have passed."""
    return seconds(max(_signed_seconds(duration), 0))


def _signed_seconds(duration: Duration) -> float:
    if isinstance(duration, str) and _DURATION.fullmatch(duration):
        length = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _PART.findall(duration))
        return -length if duration.startswith("-") else length
    if isinstance(duration, str):
        with suppress(msgspec.ValidationError):  # a timedelta travels as ISO 8601 text
            duration = msgspec.convert(duration, timedelta)
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if not isinstance(duration, int | float):
        raise Refused(
            f'{duration!r:.60} is not a duration; give seconds, or text such as "90s" or "3d"'
            f" (units: {', '.join(_UNIT_SECONDS)})"
        )
    return duration


def positive_seconds(duration: Duration, option: str) -> float:
    """For an option with which no attempt could succeed if it were 0."""
    if (length := seconds(duration)) == 0:
        raise Refused(f"`{option}` must be longer than 0 s; to have none, leave it out")
    return length


def epoch_seconds(moment: Moment | datetime) -> float:
    moment = moment.isoformat() if isinstance(moment, datetime) else moment
    if not isinstance(moment, str):
        if not abs(moment) <= LONGEST_SECONDS:
            raise Refused(f"{moment} is too far away for epoch seconds; is it in milliseconds?")
        return float(moment)
    try:
        parsed = datetime.fromisoformat(moment)
    except ValueError:
        raise Refused(
            f'{moment!r:.60} is not a time; give epoch seconds, or text as in "2030-01-31T09:00Z"'
        ) from None
    if parsed.tzinfo is None:
        raise Refused(f'{moment!r} has no time zone; end it with "Z" or an offset such as "+01:00"')
    return parsed.timestamp()
