"""Finds the keys that need a turn, and makes a worker the holder of their instances.

`ripresa.store.sql` describes the queue that these statements read.
"""

import sqlite3
from collections.abc import Collection, Sequence
from heapq import merge
from itertools import islice
from typing import Any

from ripresa.store.sql import PLACE, QUEUED, TIMER, TIMERS_AT_ONCE, Turns
from ripresa.store.sqlite.writes import AMONG, array

_QUEUE = f"FROM instances INDEXED BY instances_queue WHERE {QUEUED}"
_NEEDS = f"""WITH RECURSIVE every (need) AS (
        SELECT (SELECT needs {_QUEUE} ORDER BY needs LIMIT 1)
        UNION ALL
        SELECT (SELECT needs {_QUEUE} AND needs > need ORDER BY needs LIMIT 1)
        FROM every WHERE need IS NOT NULL
    ) SELECT need FROM every WHERE need IS NOT NULL"""
_OFFERED_NEEDS = (
    f"SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 {_QUEUE} AND needs = value)"
)
_TOP_PRIORITY = f"SELECT priority {_QUEUE} AND needs = ? ORDER BY priority DESC LIMIT 1"
_LEVEL = f"{_QUEUE} AND needs = ? AND priority = ?"
_FIRST_GROUP = f"SELECT turn_group {_LEVEL} ORDER BY turn_group LIMIT 1"
_NEXT_GROUP = f"SELECT turn_group {_LEVEL} AND turn_group > ? ORDER BY turn_group LIMIT 1"
_FRONT = f"SELECT {PLACE}, key {_LEVEL} AND turn_group = ? ORDER BY {PLACE} LIMIT ?"

_URGENT_TIMERS = f"FROM instances WHERE {TIMER} AND priority > 0 AND wake_at <= ?1"
_OTHER_TIMERS = f"FROM instances WHERE {TIMER} AND priority <= 0 AND wake_at <= ?1"
_HAS_DUE_TIMERS = f"SELECT EXISTS (SELECT 1 {_URGENT_TIMERS}) OR EXISTS (SELECT 1 {_OTHER_TIMERS})"
_QUEUE_TIMERS = [
    f"""UPDATE instances SET is_due = true
        WHERE rowid IN (SELECT rowid {timers} ORDER BY wake_at {end} LIMIT ?2)"""
    for timers in (_URGENT_TIMERS, _OTHER_TIMERS)
    for end in ("ASC", "DESC")
]
_NEXT_TIMERS = [
    f"SELECT wake_at FROM instances WHERE {TIMER} AND {urgency} AND wake_at > ? ORDER BY 1 LIMIT 1"
    for urgency in ("priority > 0", "priority <= 0")
]


class Claim:
    """One call of `Store.claim`. Only `take` writes, so an idle worker's claims only read."""

    def __init__(
        self,
        worker: str,
        now: float,
        limit: int,
        among: Collection[str] | None,
        offers: Collection[str] | None,
        turns: Turns,
    ) -> None:
        self._worker = worker
        self._now = now
        self._limit = limit
        self._among = None if among is None else array(among)
        self._offers = None if offers is None else {"", *offers}
        self._turns = turns

    def held_with_mail(self, db: sqlite3.Connection) -> list[str]:
        sql = """SELECT key FROM instances INDEXED BY instances_mailed
            WHERE owner = ? AND mail_at IS NOT NULL"""
        if self._among is None:
            return _column(db, sql, self._worker)
        return _column(db, f"{sql} AND key {AMONG}", self._worker, self._among)

    def vacant(self, db: sqlite3.Connection) -> list[str]:
        """Some of the keys that have messages and no instance."""
        sql = "SELECT key FROM vacant WHERE key {} ORDER BY key LIMIT ?"
        if self._among is not None:
            return _column(db, sql.format(AMONG), self._among, self._limit)
        last = self._turns.last_vacant
        keys = _column(db, sql.format("> ?"), last, self._limit)
        if last:
            keys += _column(db, sql.format("<= ?"), last, self._limit - len(keys))
        self._turns.last_vacant = keys[-1] if keys else last
        return keys

    def may_take(self, db: sqlite3.Connection) -> bool:
        if self._limit <= 0:
            return False
        if self._among is not None:
            return bool(self._best_among(db))
        return bool(self._needs(db) or _column(db, _HAS_DUE_TIMERS, self._now)[0])

    def take(self, db: sqlite3.Connection) -> list[str]:
        if self._among is not None:
            return self._hold(db, self._best_among(db))
        for statement in _QUEUE_TIMERS:
            db.execute(statement, (self._now, max(self._limit, TIMERS_AT_ONCE)))
        taken: list[str] = []
        while (room := self._limit - len(taken)) and (needs := self._needs(db)):
            tops = {need: _column(db, _TOP_PRIORITY, need)[0] for need in needs}
            priority = max(tops.values())
            needs = [need for need in needs if tops[need] == priority]
            groups = self._next_groups(db, needs, priority, room)
            share = room // len(groups)
            for group in groups:
                fronts = [db.execute(_FRONT, (n, priority, group, share)).fetchall() for n in needs]
                taken += self._hold(db, [row[-1] for row in islice(merge(*fronts), share)])
            self._turns.served(self._offers, priority, groups[-1])
        return taken

    def _needs(self, db: sqlite3.Connection) -> list[str]:
        """What the instances in the queue need, as far as this worker offers it."""
        if self._offers is None:
            return _column(db, _NEEDS)
        return _column(db, _OFFERED_NEEDS, array(self._offers))

    def _next_groups(
        self, db: sqlite3.Connection, needs: Sequence[str], priority: int, most: int
    ) -> list[str]:
        """The groups whose turns come next, in the order of their names and round again."""
        groups: dict[str, None] = {}
        group = self._turns.last_groups(self._offers).get(priority, "")
        while len(groups) < most:
            group = min(
                [found for n in needs for found in _column(db, _NEXT_GROUP, n, priority, group)]
                or [found for n in needs for found in _column(db, _FIRST_GROUP, n, priority)]
            )
            if group in groups:
                break
            groups[group] = None
        return list(groups)

    def _best_among(self, db: sqlite3.Connection) -> list[str]:
        sql = f"""SELECT value, needs FROM json_each(?)
            CROSS JOIN instances ON instances.key = value
            WHERE owner IS NULL AND (is_due OR mail_at IS NOT NULL OR wake_at <= ?)
            ORDER BY priority DESC, {PLACE}"""
        found = dict(db.execute(sql, (self._among, self._now)).fetchall())
        offered = (key for key in found if self._offers is None or found[key] in self._offers)
        return list(islice(offered, self._limit))

    def _hold(self, db: sqlite3.Connection, keys: list[str]) -> list[str]:
        sql = "UPDATE OR FAIL instances SET owner = ? WHERE key = ?"
        db.executemany(sql, [(self._worker, key) for key in keys])
        return keys


def next_timers(now: float, db: sqlite3.Connection) -> list[float]:
    """When the next urgent timer and the next other timer fall due, if there are any."""
    return [at for statement in _NEXT_TIMERS for at in _column(db, statement, now)]


def release(workers: Sequence[str], db: sqlite3.Connection) -> None:
    """Free the instances that these dead workers held, and make them due at once."""
    sql = f"UPDATE instances SET owner = NULL, wake_at = 0, is_due = true WHERE owner {AMONG}"
    db.execute(sql, (array(workers),))


def _column(db: sqlite3.Connection, sql: str, *arguments: object) -> list[Any]:
    return [value for (value,) in db.execute(sql, arguments)]
