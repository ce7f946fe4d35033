"""How long finished runs are kept, as users write it."""

from collections.abc import Mapping
from typing import TypeAlias

from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import FINISHED, Status

# One age for all finished runs, or one for each status. A status that is left out is kept for ever.
Retention: TypeAlias = Duration | Mapping[str, Duration]


def ages_of(retention: Retention | None) -> dict[Status, float]:
    """The seconds for which the runs of each status are kept."""
    statuses = sorted(FINISHED)
    if retention is None:
        return {}
    if not isinstance(retention, Mapping):
        return dict.fromkeys(statuses, checked_age(retention, "retention"))
    for name in retention:
        if name not in FINISHED:
            known = ", ".join(statuses)
            raise Refused(f"retention: {name!r:.60} is no status of a finished run; use {known}")
    return {
        each: checked_age(retention[each], f"retention.{each}")
        for each in statuses
        if each in retention
    }


def checked_age(age: Duration, setting: str) -> float:
    """Elsewhere 0 or false often means "off". Here it would delete everything, so it is refused."""
    try:
        length = 0.0 if isinstance(age, bool) else seconds(age)
    except Refused as error:
        raise Refused(f"{setting}: {error}") from None
    if length < 1:
        raise Refused(f'{setting} must be "1s" or longer; to delete nothing, leave it out')
    return length
