"""Tells which workers of a SQLite store are alive.

Each worker holds a lock on a file of its own, and the kernel drops that lock when the process dies.
The file's modification time is when the worker last renewed its lease.
"""

import fcntl
import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from ripresa.store.contract import LEASE_SECONDS
from ripresa.util import forks


class Presence:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}

    def renew(self, worker: str, now: float) -> None:
        path = self._folder / worker
        if worker in self._held and not path.exists():
            self._unlock(worker)
        if worker not in self._held:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # Lock the file under a hidden name first. Unlocked, it would look like a dead worker's.
            draft = path.with_name(f".{worker}")
            self._held[worker] = os.open(draft, os.O_CREAT | os.O_RDWR, 0o600)
            forks.private_descriptors.add(self._held[worker])
            fcntl.flock(self._held[worker], fcntl.LOCK_EX)
            draft.rename(path)
        os.utime(self._held[worker], (now, now))

    def prolong(self, worker: str, now: float) -> None:
        """Any thread may call this, so it goes by the file's name and not by its descriptor."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / worker, (now, now))

    def leave(self, worker: str) -> None:
        if worker in self._held:
            (self._folder / worker).unlink(missing_ok=True)
            self._unlock(worker)

    def is_live(self, worker: str, now: float) -> bool:
        renewed_at = self._renewed_at(worker)
        return renewed_at is not None and now - renewed_at < LEASE_SECONDS

    def is_gone(self, worker: str) -> bool:
        """Whether the worker has left or died. A paused worker is not live, but is not gone."""
        return self._renewed_at(worker) is None

    def present(self) -> list[str]:
        """The workers that are not gone."""
        return [path.name for path in self._folder.glob("[!.]*") if not self.is_gone(path.name)]

    def own(self) -> Set[str]:
        """The workers of this store object."""
        return self._held.keys()

    def others(self) -> list[str]:
        """The other workers that have a file. Some may be gone, which takes longer to find out."""
        names = os.listdir(self._folder)
        return [name for name in names if not name.startswith(".") and name not in self._held]

    def tidy(self) -> None:
        """Delete the files that dead workers left behind."""
        for path in self._folder.glob("[!.]*"):
            if self.is_gone(path.name):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        for worker in list(self._held):
            self.leave(worker)

    def _unlock(self, worker: str) -> None:
        descriptor = self._held.pop(worker)
        forks.private_descriptors.discard(descriptor)
        os.close(descriptor)

    def _renewed_at(self, worker: str) -> float | None:
        """When the worker last renewed its lease, or None if no process has its file locked."""
        with suppress(FileNotFoundError), open(self._folder / worker, "rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return os.fstat(file.fileno()).st_mtime
        return None
