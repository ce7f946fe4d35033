"""Implements the store contract on a SQLite file."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from functools import partial
from heapq import merge
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any

import msgspec

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Status, kind_of, name_of
from ripresa.store.contract import (
    ABSENT,
    PAGE_BYTES,
    PAGE_ROWS,
    Commit,
    Page,
    Query,
    StoredInstance,
)
from ripresa.store.heads import decode_head, encode_head
from ripresa.store.sql import HOLDERS, check_log_length, searches, waits_of
from ripresa.store.sqlite import schema
from ripresa.store.sqlite.presence import Presence
from ripresa.store.sqlite.transactions import Transactions
from ripresa.store.sqlite.wal_lock import WalLock

_POLL_SECONDS = 0.05
_ROWS_AT_ONCE = 32

_SELECT = "SELECT key, version, head, owner FROM instances"
_AMONG = "IN (SELECT value FROM json_each(?))"
_INSERT = """INSERT OR FAIL INTO instances
    (version, owner, wake_at, name, status, tier, waits, created_at, updated_at, head, log_length,
    key, kind) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO NOTHING"""
# OR FAIL spares SQLite a journal for each statement; an error rolls the transaction back anyway.
_UPDATE = """UPDATE OR FAIL instances SET version = ?, owner = ?, wake_at = ?, name = ?, status = ?,
    tier = ?, waits = ?, created_at = ?, updated_at = ?, head = ?,
    log_length = ? + log_length * ? WHERE key = ? AND version = ?"""
# Assigning an indexed column rewrites its index pages even when the value stays the same.
_UPDATE_UNINDEXED = """UPDATE OR FAIL instances SET version = ?, waits = ?, updated_at = ?,
    head = ?, log_length = ? + log_length * ?
    WHERE key = ? AND version = ? AND owner = ? AND wake_at IS ? AND status = ? AND name = ?"""
# SQLite trusts its indexes, so a damaged one could lead to another key's rows. The join checks the
# key again in the table itself, and the + stops SQLite from using the index for that check.
_LOG_OF_KEY = """FROM log AS found CROSS JOIN log USING (position)
    WHERE found.key = ?1 AND found.position > ?2 AND +log.key = ?1"""
_ENTRIES = f"SELECT found.position, log.entry {_LOG_OF_KEY} ORDER BY 1"

_HINTS = {
    "SQLITE_CORRUPT": " (the file is damaged; restore it from a backup)",
    **dict.fromkeys(
        ["SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"], " (a write failed; is the disk full?)"
    ),
}


class _Explained:
    """Turns what SQLite and the file system raise into a `StoreError` that names the file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, sqlite3.Error | OSError | UnicodeDecodeError):
            hint = _HINTS.get(getattr(error, "sqlite_errorname", ""), "")
            raise StoreError(f"cannot use the store {self._path}: {error}{hint}") from error


# The file of each open store, and the process that opened it.
_OPEN: dict[int, tuple[Path, int]] = {}


def _refuse_if_inherited(path: Path) -> None:
    """After a fork, SQLite believes that it has the parent's locks, so commits could be lost."""
    if any(held == path and process != os.getpid() for held, process in list(_OPEN.values())):
        raise StoreError(
            f"cannot use the store {path}: it was open when this process forked. Close it before"
            " the fork, or start processes with multiprocessing's `spawn`"
        )


class SqliteStore:
    def __init__(self, path: Path, *, fsync: bool = True) -> None:
        """Without `fsync`, a commit survives a crash of the process, but not a loss of power."""
        self._explained = _Explained(path)
        with self._explained:
            path = self.path = path.resolve()
            _refuse_if_inherited(path)
            writer = schema.prepare(path)
            if not fsync:
                writer.execute("PRAGMA synchronous = OFF")
            self._transactions = Transactions(writer, WalLock(path))
            self._reader = schema.connect(path)
            self._presence = Presence(path.with_name(f"{path.name}-workers"))
            self._presence.tidy()
        _OPEN[id(self)] = path, os.getpid()

    now = staticmethod(time.time)

    async def wait_for_news(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        with self._explained:
            return await self._transactions.run(partial(_apply_all, commits))

    async def post(self, key: str, messages: Sequence[bytes]) -> None:
        with self._explained:
            await self._transactions.run(partial(_send, [(key, each) for each in messages]))

    async def get(self, keys: Collection[str], now: float) -> list[StoredInstance]:
        with self._explained:
            rows = self._reader.execute(f"{_SELECT} WHERE key {_AMONG}", (_array(keys),))
            return self._instances(rows.fetchall(), now)

    async def read(self, key: str, after: int = 0) -> Page:
        with self._explained, self._reader as db:
            db.execute("BEGIN")  # so that the entries and their count come from one snapshot
            page = self._page(_ENTRIES, (key, after))
            if not after:
                self._check_length(key, page)
            return page

    async def log_start(self, key: str) -> int | None:
        page = self._page("SELECT position, '' FROM log WHERE key = ? ORDER BY 1 LIMIT 1", (key,))
        return page.rows[0][0] if page.rows else None

    async def last_entry(self, key: str) -> bytes | None:
        page = self._page(f"{_ENTRIES} DESC LIMIT 1", (key, 0))
        return page.rows[0][1] if page.rows else None

    async def inbox(self, key: str) -> Page:
        return self._page("SELECT id, message FROM inbox WHERE key = ? ORDER BY id", (key,))

    async def claim(
        self, worker: str, now: float, limit: int, among: Collection[str] | None = None
    ) -> list[str]:
        with self._explained:
            holders = [holder for (holder,) in self._reader.execute(HOLDERS).fetchall()]
            dead = [o for o in holders if o != worker and not self._presence.is_live(o, now)]
            if dead:
                await self._transactions.run(partial(_release, dead))
            mine, free = self._needing_a_turn(worker, now, limit, among)
            if free:
                free = await self._transactions.run(partial(_hold, worker, free))
            return mine + free

    async def renew(self, worker: str, now: float) -> None:
        with self._explained:
            self._presence.renew(worker, now)
            # Delete the replies that are waiting for workers that will never read them.
            addressed = self._reader.execute(
                "SELECT DISTINCT key FROM inbox WHERE key GLOB 'worker/*'"
            ).fetchall()
            gone = [row for row in addressed if self._presence.is_gone(name_of(row[0]))]
            if gone:
                await self._transactions.run(
                    lambda db: db.executemany("DELETE FROM inbox WHERE key = ?", gone)
                )

    async def leave(self, worker: str) -> None:
        with self._explained:
            self._presence.leave(worker)

    async def search(self, query: Query, now: float) -> list[StoredInstance]:
        clauses, arguments = searches(query, "?")

        def page(status: Status) -> list[StoredInstance]:
            index = "named" if query.name is not None and status == "completed" else "listed"
            sql = f"{_SELECT} INDEXED BY instances_{index} {clauses[status]}"
            return self._instances(self._reader.execute(sql, arguments), now)

        with self._explained, self._reader as db:
            # Read one snapshot, or an instance whose status changes could be missed or found twice.
            db.execute("BEGIN")
            pages = [page(status) for status in clauses]
        newest = merge(*pages, key=lambda found: (found.head.created_at, found.key), reverse=True)
        return list(islice(newest, query.limit))

    async def close(self) -> None:
        with self._explained:
            self._presence.close()
            self._reader.close()
            await self._transactions.close()
        _OPEN.pop(id(self), None)

    def _instances(self, rows: Iterable[Any], now: float) -> list[StoredInstance]:
        found, live = [], {None: False}
        for key, version, head, holder in rows:
            if holder not in live:
                live[holder] = self._presence.is_live(holder, now)
            found.append(
                StoredInstance(
                    key, version, decode_head(head, key), holder if live[holder] else None
                )
            )
        return found

    def _check_length(self, key: str, first: Page) -> None:
        length = "SELECT coalesce(max(log_length), 0) FROM instances WHERE key = ?"
        (written,) = self._reader.execute(length, (key,)).fetchone()
        found = len(dict(first.rows))
        if first.more:
            count = f"SELECT count(DISTINCT position) {_LOG_OF_KEY}"
            (found,) = self._reader.execute(count, (key, 0)).fetchone()
        check_log_length(key, found, written)

    def _page(self, sql: str, arguments: Sequence[object]) -> Page:
        page: list[tuple[int, bytes]] = []
        size = 0
        with self._explained, closing(self._reader.execute(sql, arguments)) as rows:
            for row in rows:
                if size > PAGE_BYTES or len(page) == PAGE_ROWS:
                    return Page(page, more=True)
                page.append(row)
                size += len(row[1])
        return Page(page, more=False)

    def _needing_a_turn(
        self, worker: str, now: float, limit: int, among: Collection[str] | None
    ) -> tuple[list[str], list[str]]:
        """Two lists of the keys that need a turn.

        Those in the first need no claim, because the worker holds them or they have no instance
        yet. Those in the second have no holder, and must be claimed.
        """
        only, keys = ("", []) if among is None else (f"AND key {_AMONG}", [_array(among)])
        with_mail = self._reader.execute(
            f"""SELECT key, version IS NOT NULL AND owner IS NULL
                FROM (SELECT DISTINCT key FROM inbox WHERE key NOT GLOB 'worker/*' {only})
                LEFT JOIN instances USING (key) WHERE owner IS NULL OR owner = ? LIMIT ?""",
            (*keys, worker, limit),
        ).fetchall()
        due = self._reader.execute(
            f"""SELECT key, true FROM instances WHERE owner IS NULL AND wake_at <= ? {only}
                ORDER BY wake_at LIMIT ?""",
            (now, *keys, limit),
        ).fetchall()
        is_free = dict(with_mail + due)
        return [k for k in is_free if not is_free[k]], [k for k in is_free if is_free[k]]


def _array(items: Iterable[str | int]) -> str:
    return msgspec.json.encode(list(items)).decode()


def _apply_all(commits: Sequence[Commit], db: sqlite3.Connection) -> list[bool]:
    appended: list[str | bytes] = []
    applied = [_apply(commit, appended, db) for commit in commits]
    _append(appended, db)
    return applied


def _append(cells: list[str | bytes], db: sqlite3.Connection) -> None:
    """Move `cells`, which alternates keys and entries, to the log. Multi-row inserts are faster."""
    for start in range(0, len(cells), 2 * _ROWS_AT_ONCE):
        part = cells[start : start + 2 * _ROWS_AT_ONCE]
        rows = ", ".join(["(?, ?)"] * (len(part) // 2))
        db.execute(f"INSERT OR FAIL INTO log (key, entry) VALUES {rows}", part)
    cells.clear()


def _replace_log(commit: Commit, appended: list[str | bytes], db: sqlite3.Connection) -> None:
    _append(appended, db)
    (last,) = db.execute("SELECT max(position) FROM log").fetchone()
    # Insert before deleting, or SQLite could reuse the positions of the deleted entries.
    if commit.head is not None:
        _append([cell for entry in commit.entries for cell in (commit.key, entry)], db)
    db.execute("DELETE FROM log WHERE key = ? AND position <= ?", (commit.key, last))


def _apply(commit: Commit, appended: list[str | bytes], db: sqlite3.Connection) -> bool:
    key = commit.key
    if commit.consumed:
        consumed = (_array(commit.consumed),)
        (there,) = db.execute(f"SELECT count(*) FROM inbox WHERE id {_AMONG}", consumed).fetchone()
        if there != len(commit.consumed):
            return False
    if not _move(commit, db):
        return False
    if commit.head is None or commit.restart:
        _replace_log(commit, appended, db)
    else:
        for entry in commit.entries:
            appended += key, entry
    if commit.consumed:
        db.execute(f"DELETE FROM inbox WHERE id {_AMONG}", consumed)
    if commit.sends:
        _send(commit.sends, db)
    return True


def _move(commit: Commit, db: sqlite3.Connection) -> bool:
    """Write the instance's row if it is at the expected version, and return whether it was."""
    key, head, expected = commit.key, commit.head, commit.expected
    if head is None:
        if expected == ABSENT:
            return not db.execute("SELECT 1 FROM instances WHERE key = ?", (key,)).fetchone()
        sql = "DELETE FROM instances WHERE key = ? AND version = ?"
        return db.execute(sql, (key, expected)).rowcount == 1
    blob = encode_head(head)
    added, keeps_log = len(commit.entries), not commit.restart
    waits = waits_of(head) if head.waiting_for else ""
    if commit.held:
        same = (key, expected, commit.holder, commit.wake_at, head.status, head.name)
        changed = (commit.version, waits, head.updated_at, blob, added, keeps_log)
        if db.execute(_UPDATE_UNINDEXED, (*changed, *same)).rowcount:
            return True
    row = (
        *(commit.version, commit.holder, commit.wake_at, head.name, head.status, head.tier),
        *(waits, head.created_at, head.updated_at, blob, added),
    )
    if expected == ABSENT:
        return db.execute(_INSERT, (*row, key, kind_of(key))).rowcount == 1
    return db.execute(_UPDATE, (*row, keeps_log, key, expected)).rowcount == 1


def _send(messages: Sequence[tuple[str, bytes]], db: sqlite3.Connection) -> None:
    db.executemany("INSERT INTO inbox (key, message) VALUES (?, ?)", messages)


def _release(workers: Sequence[str], db: sqlite3.Connection) -> None:
    """Free the instances that these dead workers held, and make them due at once."""
    db.execute(
        f"UPDATE instances SET owner = NULL, wake_at = 0 WHERE owner {_AMONG}", (_array(workers),)
    )


def _hold(worker: str, keys: Sequence[str], db: sqlite3.Connection) -> list[str]:
    sql = "UPDATE instances SET owner = ? WHERE key = ? AND owner IS NULL"
    return [key for key in keys if db.execute(sql, (worker, key)).rowcount]
