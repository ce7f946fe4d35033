"""Opens a store file. It creates the tables, or checks that the file is a store in this format."""

import os
import sqlite3
import time
from pathlib import Path

from ripresa.protocol.errors import StoreError
from ripresa.store.sql import INSTANCE_INDEXES

STORE_FORMAT = 1
BUSY_SECONDS = 30.0

_APPLICATION_ID = int.from_bytes(b"RPRS")
_KEPT_WAL_BYTES = 64 << 20

_TABLES = (
    """CREATE TABLE instances (
        key TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        owner TEXT,
        wake_at REAL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        status TEXT NOT NULL,
        tier TEXT NOT NULL,
        waits TEXT NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        log_length INTEGER NOT NULL,
        head BLOB NOT NULL
    )""",
    *INSTANCE_INDEXES,
    "CREATE TABLE log (position INTEGER PRIMARY KEY, key TEXT NOT NULL, entry BLOB NOT NULL)",
    "CREATE INDEX log_by_key ON log (key)",
    # AUTOINCREMENT, so that a slow worker cannot consume a new message by an old one's id.
    """CREATE TABLE inbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, message BLOB NOT NULL
    )""",
    "CREATE INDEX inbox_by_key ON inbox (key)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {STORE_FORMAT}",
)


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive
    connection.execute("PRAGMA secure_delete = ON")  # or pruned data would stay in free pages
    connection.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")  # or the WAL never shrinks
    return connection


def prepare(path: Path) -> sqlite3.Connection:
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
            if _is_blank(connection, path):
                _create(connection, path)
            elif _ends_inside_a_page(connection, path):
                raise StoreError(f"the store {path} is damaged: the file is cut short")
            else:
                _use_wal(connection, path)  # a backup made by VACUUM INTO is not in WAL mode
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


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == 0 and tables == 0:
        return True
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is not a Ripresa store: it is another program's SQLite database")
    if version != STORE_FORMAT:
        raise StoreError(
            f"{path} has store format {version}, and this Ripresa reads format {STORE_FORMAT};"
            " upgrade Ripresa"
        )
    return False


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


def _create(connection: sqlite3.Connection, path: Path) -> None:
    os.chmod(path, 0o600)
    _use_wal(connection, path)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_blank(connection, path):
            for statement in _TABLES:
                connection.execute(statement)
