"""Finds the ticks of a cron line."""

from datetime import datetime

from ripresa.protocol.errors import Refused
from ripresa.protocol.messages import Timetable

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _fields_of(cron: str) -> list[str]:
    """The fields of a cron line, with what cronsim does not read written out."""
    fields = _SHORTHANDS.get(cron.strip().lower(), cron).split()
    if fields and fields[0].startswith("@"):
        raise Refused(
            f"{cron!r:.80} is not a cron line: write one of {', '.join(_SHORTHANDS)},"
            ' or five fields, as in "*/15 * * * *" for every 15 minutes'
        )
    # Six fields with a `?` may be Quartz's, which numbers weekdays otherwise. They stay refused.
    if len(fields) == 5:
        for day in (2, 4):
            fields[day] = "*" if fields[day] == "?" else fields[day]
    return fields


def next_tick(timetable: Timetable, after: float) -> float | None:
    """The first tick later than `after`. Raises `Refused` for a bad cron line or time zone."""
    # These are imported late, so that a process with no schedules starts faster.
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(timetable.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused(
            f'{timetable.timezone!r:.60} is not a time zone; use a name such as "Europe/Rome"'
        ) from None
    start = datetime.fromtimestamp(after - 60, zone)
    fields = _fields_of(timetable.cron)
    try:
        # cronsim runs a fixed time once on a day when the clock changes, but only for a line of
        # five fields. So it finds the minutes, and a leading field of seconds is added here.
        seconds = sorted(CronSim(" ".join(fields), start).seconds)
        for minute in CronSim(" ".join(fields[-5:]), start):
            for second in seconds:
                # In an hour that the clock repeats, the first pass of a time may be behind us.
                if (tick := minute.timestamp() + second) > after:
                    return tick
    except (CronSimError, ValueError) as error:
        raise Refused(
            f"{timetable.cron!r:.80} is not a cron line: {str(error).lower():.60}"
            ' (minute, hour, day, month and weekday, as in "30 2 * * MON")'
        ) from None
    return None


def first_tick(timetable: Timetable, after: float) -> float:
    """Like `next_tick`, but a line with no further tick is refused too."""
    if (tick := next_tick(timetable, after)) is None:
        raise Refused(f"the cron line {timetable.cron!r} never comes due")
    return tick
