"""Opens a store file. It creates the store, or checks it and upgrades it to this format."""

import os
import sqlite3
import time
from pathlib import Path

from ripresa.protocol.errors import StoreError
from ripresa.store.sql import OLD_WORKERS
from ripresa.store.sqlite import tables
from ripresa.store.sqlite.presence import Presence

STORE_FORMAT = 2
BUSY_SECONDS = 30.0

_BLANK = 0  # the format of a file that has nothing in it yet
_APPLICATION_ID = int.from_bytes(b"RPRS")
_KEPT_WAL_BYTES = 64 << 20


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive
    connection.execute("PRAGMA secure_delete = ON")  # or pruned data would stay in free pages
    connection.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")  # or the WAL never shrinks
    return connection


def prepare(path: Path, presence: Presence) -> sqlite3.Connection:
    """Connect to the store at `path`, creating it if need be. Any other file is left untouched."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing a file drops this process's SQLite locks on it, so never open one that exists.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif path.stat().st_size == 1:  # SQLite takes such a file for an empty one, and overwrites it
        raise _not_sqlite(path)
    try:
        connection = connect(path)
        try:
            found = _format(connection, path)
            if found == _BLANK:
                os.chmod(path, 0o600)
            elif _ends_inside_a_page(connection, path):
                raise StoreError(f"the store {path} is damaged: the file is cut short")
            _use_wal(connection, path)  # a backup made by VACUUM INTO is not in WAL mode either
            if found != STORE_FORMAT:
                _upgrade(connection, path, presence)
        except BaseException:
            connection.close()
            raise
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise _not_sqlite(path) from None
        raise
    return connection


def is_busy(error: sqlite3.OperationalError) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def _not_sqlite(path: Path) -> StoreError:
    return StoreError(f"{path} is not a Ripresa store: it is not a SQLite file")


def _format(connection: sqlite3.Connection, path: Path) -> int:
    application, version, objects = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == 0 and objects == 0:
        return _BLANK
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is not a Ripresa store: it is another program's SQLite database")
    if not 1 <= version <= STORE_FORMAT:
        raise StoreError(
            f"{path} has store format {version}, and this Ripresa reads format {STORE_FORMAT};"
            " upgrade Ripresa"
        )
    return int(version)


def _ends_inside_a_page(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is truncated. SQLite would not notice, and would read zeros for the rest.

    A full disk can leave a partial page too. That is harmless, because the WAL still has the page.
    """
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    wal = path.with_name(f"{path.name}-wal")
    return bool(path.stat().st_size % page_size) and not (wal.exists() and wal.stat().st_size)


def _use_wal(connection: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
            break
        except sqlite3.OperationalError as error:
            # When two processes switch at once, SQLite fails one of them without waiting.
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if mode != "wal":  # SQLite raises no error, and returns the mode that it stays in
        raise StoreError(f"cannot use the store {path}: SQLite cannot keep a write-ahead log there")


def _upgrade(connection: sqlite3.Connection, path: Path, presence: Presence) -> None:
    """Bring the store to this format in one transaction, so that a crash leaves it as it was."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        found = _format(connection, path)  # another process may have got here first
        if found == STORE_FORMAT:
            return
        if found == _BLANK:
            for statement in (*tables.FORMAT_1, f"PRAGMA application_id = {_APPLICATION_ID}"):
                connection.execute(statement)
        elif presence.present():
            raise StoreError(f"cannot use the store {path}: {OLD_WORKERS}")
        for statement in (*tables.TO_FORMAT_2, f"PRAGMA user_version = {STORE_FORMAT}"):
            connection.execute(statement)
