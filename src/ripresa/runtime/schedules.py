"""Schedules as callers see them."""

from typing import Any

import msgspec
from msgspec import Struct

from ripresa.core.checkpoint.schedule import ScheduleState
from ripresa.protocol import values


class ScheduleInfo(Struct, frozen=True):
    name: str
    workflow: str
    cron: str
    timezone: str
    params: Any
    missed: str
    overlap: str
    next_at: float | None
    last_run: str | None
    skipped: int  # ticks that started nothing, under `missed` or `overlap`
    error: str  # why the last run gave no result

    @classmethod
    def of(cls, name: str, text: values.Json) -> "ScheduleInfo":
        standing = msgspec.json.decode(text, type=ScheduleState)
        table = standing.timetable
        return cls(
            name,
            table.workflow,
            table.cron,
            table.timezone,
            values.decode(table.params),
            table.missed,
            table.overlap,
            standing.next_at,
            standing.last_run,
            standing.skipped,
            standing.error,
        )
