"""Carries out a claim, and reads into the agenda the timers and records that it takes.

Each claim reads a bounded amount. After the store is opened, the first claims survey the index of
timers for its lanes, highest priority first. From then on a lane is read only when its turn comes.
"""

import asyncio
from collections.abc import Collection
from heapq import nsmallest
from itertools import islice
from math import inf

from ripresa.protocol.instances import kind_of
from ripresa.store.s3 import layout
from ripresa.store.s3.agenda import Agenda
from ripresa.store.s3.database import Database
from ripresa.store.s3.lanes import NOWHERE, Lane
from ripresa.store.s3.layout import Route
from ripresa.store.s3.records import Records
from ripresa.store.s3.writer import Writer

_AHEAD_SECONDS = 60.0
_LANE_ROWS = 500
_SURVEY_ROWS = 64
_SURVEY_PAGES = 64
_COLD_RECORDS = 1000


class Claims:
    def __init__(
        self, database: Database, records: Records, agenda: Agenda, writer: Writer
    ) -> None:
        self._database, self._records = database, records
        self._agenda, self._writer = agenda, writer
        self._lock = asyncio.Lock()

    async def claim(
        self,
        worker: str,
        now: float,
        limit: int,
        among: Collection[str] | None,
        offers: Collection[str] | None,
    ) -> list[str]:
        agenda = self._agenda
        offered = None if offers is None else {"", *offers}
        agenda.free_the_dead(worker, now)
        if among is not None:
            keys = await self._claim_among(worker, now, limit, among, offered)
            keys += agenda.mail_for[worker].intersection(among)
        else:
            async with self._lock:
                agenda.horizon = now + _AHEAD_SECONDS
                await self._survey()
                await self._place_mail(now)
                keys = await self._take(worker, now, limit, offered)
            keys += [*islice(agenda.stray_mail, limit), *agenda.mail_for[worker]]
        return list(dict.fromkeys(keys))

    async def _claim_among(
        self, worker: str, now: float, limit: int, among: Collection[str], offered: set[str] | None
    ) -> list[str]:
        agenda = self._agenda
        free = [key for key in among if key not in agenda.holders and kind_of(key) != "worker"]
        strays, due = [], []
        for key, record in (await self._records.get(free if limit else ())).items():
            if record is None:
                if key in agenda.inboxes:
                    strays.append(key)
                continue
            timer = inf if record.due_at is None else record.due_at
            at = min(timer, agenda.lanes.time_of(key), now if key in agenda.inboxes else inf)
            route = Route.of(record.head)
            is_offered = offered is None or route.needs in offered
            if at <= now and is_offered and key not in agenda.holders:
                due.append((-route.priority, route.is_new, at, key, route))
        chosen = {key: route for *_, key, route in nsmallest(limit, due)}
        for key, route in chosen.items():
            agenda.hold(key, worker, route)
        return [*chosen, *strays[:limit]]

    async def _take(
        self, worker: str, now: float, limit: int, offered: set[str] | None
    ) -> list[str]:
        agenda = self._agenda
        taken: list[str] = []
        try:
            while len(taken) < limit and (lane := agenda.lanes.next_lane(now, offered)):
                if (front := lane.front()) == lane.unread:
                    await self._read_on(lane)
                else:
                    taken.append(front[2])
                    agenda.hold(front[2], worker, lane.route)
                    agenda.lanes.end_turn(lane)
        except BaseException:
            # The worker will never hear of these, so it must not go on holding them.
            for key in taken:
                if agenda.holders.get(key) == worker:
                    agenda.free(key)
            raise
        return taken

    async def _place_mail(self, now: float) -> None:
        agenda = self._agenda
        new, agenda.new_mail = agenda.new_mail, {}
        cached = self._records.cached(new)
        for key in new:
            if key in cached:
                agenda.place_mail(key, cached[key], now)
            else:
                agenda.cold_mail[key] = now
        cold = list(islice(agenda.cold_mail, _COLD_RECORDS))
        records = await self._records.get(cold)
        for key in cold:
            if key in agenda.cold_mail:  # If it is gone, a commit has overtaken the read.
                agenda.place_mail(key, records[key], agenda.cold_mail.pop(key))

    async def _survey(self) -> None:
        """Find more of the lanes that the database had when it was opened."""
        agenda = self._agenda
        for _ in range(_SURVEY_PAGES):
            if agenda.surveyed_to is None:
                return
            start, end = agenda.surveyed_to or layout.TIMERS, layout.past(layout.TIMERS)
            async with self._writer.paused():
                timers = await self._timers(start, end, _SURVEY_ROWS)
            for route, at, key in timers:
                if key not in agenda.holders:
                    agenda.note_timer(route, at, key)
            agenda.surveyed_to = None
            if len(timers) == _SURVEY_ROWS:  # The last lane may be long, so skip the rest of it.
                route, at, key = timers[-1]
                agenda.lanes.add_unread(agenda.lanes.lane(route), (at, 0, f"{key}\0"))
                agenda.surveyed_to = layout.past(layout.timers_of(route))

    async def _read_on(self, lane: Lane) -> None:
        agenda, end = self._agenda, layout.past(layout.timers_of(lane.route))
        async with self._writer.paused():
            at, _, key = lane.unread
            timers = await self._timers(layout.timer_key(lane.route, at, key), end, _LANE_ROWS + 1)
        lane.unread = NOWHERE
        for count, (_, at, key) in enumerate(timers):
            if count == _LANE_ROWS or at > agenda.horizon:
                return agenda.lanes.add_unread(lane, (at, 0, key))
            if key not in agenda.holders:
                agenda.lanes.add(lane, (at, 0, key))
        return None

    async def _timers(self, start: bytes, end: bytes, limit: int) -> list[tuple[Route, float, str]]:
        return [layout.decode_timer(*row) for row in await self._database.page(start, end, limit)]
