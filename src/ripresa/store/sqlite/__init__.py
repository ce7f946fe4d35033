"""The embedded store: one SQLite file, shared by any number of processes on one computer."""

from ripresa.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
