"""Keeps writers out while another connection checkpoints, on a SQLite that needs it.

Before 3.51.3, a commit that resets the WAL just as a checkpoint starts can make a later checkpoint
skip pages: https://sqlite.org/wal.html#walresetbug. Checkpoints run inside COMMIT, but after SQLite
has dropped its write lock. So each writer also holds this file lock until COMMIT returns.
"""

import fcntl
import os
import sqlite3
from pathlib import Path


def has_reset_bug(version: tuple[int, int, int]) -> bool:
    backports = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}
    return version < backports.get(version[:2], (3, 51, 3))


class WalLock:
    def __init__(self, store: Path) -> None:
        # SQLite locks nothing in this file, so closing it drops none of its locks.
        self._path = os.fsencode(f"{store}-wal")
        self._needed = has_reset_bug(sqlite3.sqlite_version_info)
        self._file: int | None = None

    def try_acquire(self) -> bool:
        if self._needed:
            # The file is opened each time, because a forked child that inherited the descriptor
            # would keep the lock after the writer was killed.
            self._file = os.open(self._path, os.O_RDWR)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.release()
                return False
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            try:
                fcntl.flock(file, fcntl.LOCK_UN)
            finally:
                os.close(file)
