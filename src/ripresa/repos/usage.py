"""Measuring what a running sandbox uses, from outside it."""

import os
import re
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ripresa.repos.bounds import Bounds

_FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)
# Walking the folders takes at most about this share of the time, unless the disk is filling.
_WALKING_SHARE = 0.05
_WALK_PAUSE_SECONDS = 0.5


class Usage:
    def __init__(
        self, bounds: Bounds, proc: int, in_memory: Sequence[int], folders: Sequence[Path]
    ) -> None:
        """It takes descriptors of the sandbox's /proc and its tmpfs mounts, and what it writes."""
        self._bounds = bounds
        self._proc = proc
        self._in_memory = in_memory
        self._folders = folders
        self._walk_at = time.monotonic() + _WALK_PAUSE_SECONDS
        self._walked_bytes = 0
        self._suspects: dict[str, int] = {}  # KiB by process, if the last look found too much
        self._free_at_walk = self._free_bytes()

    def memory_or_processes(self) -> str | None:
        """The name of the bound that is passed, if either is."""
        statuses = {pid: self._fields(f"{pid}/status") for pid in self.pids()}
        if sum(each.get(b"Threads", 0) for each in statuses.values()) > self._bounds.max_processes:
            return "max_processes"
        room = (self._bounds.max_memory - self._tmpfs_bytes()) // 1024
        rough = {
            pid: sum(each.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))
            for pid, each in statuses.items()
        }
        before, self._suspects = self._suspects, {}
        if sum(rough.values()) <= room:
            return None
        # That counts a page once for each process that shares it. The exact figure is slow to get.
        self._suspects = {pid: self._own_kib(pid, otherwise=kib) for pid, kib in rough.items()}
        # It takes two looks, since a child that is being spawned briefly shows its parent's memory.
        lasting = sum(min(kib, before.get(pid, 0)) for pid, kib in self._suspects.items())
        return "max_memory" if lasting > room else None

    def disk(self, *, walk: bool = False) -> str | None:
        """Likewise. Walking the folders is slow, so it is done only when due, or with `walk`."""
        room = self._bounds.max_disk - self._tmpfs_bytes()
        began, free = time.monotonic(), self._free_bytes()
        may_be_full = self._walked_bytes + self._free_at_walk - free > room
        if walk or may_be_full or began >= self._walk_at:
            self._walked_bytes = disk_bytes(self._folders) + sum(dict(self._unlinked()).values())
            self._free_at_walk = free
            pause = (time.monotonic() - began) / _WALKING_SHARE
            self._walk_at = began + max(pause, _WALK_PAUSE_SECONDS)
        return "max_disk" if self._walked_bytes > room else None

    def pids(self) -> list[str]:
        # Threads that list one descriptor would share its position, so each opens its own.
        # Process 1 is bubblewrap's.
        return [name for name in self._list(".") if name.isdigit() and name != "1"]

    def _list(self, path: str) -> list[str]:
        with suppress(OSError):  # the process has ended
            folder = os.open(path, os.O_RDONLY, dir_fd=self._proc)
            try:
                return os.listdir(folder)
            finally:
                os.close(folder)
        return []

    def _read(self, path: str) -> bytes:
        with open(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
            return file.readall()

    def _fields(self, path: str) -> dict[bytes, int]:
        with suppress(OSError):
            return {name: int(value) for name, value in _FIELD.findall(self._read(path))}
        return {}

    def _own_kib(self, pid: str, otherwise: int) -> int:
        fields = self._fields(f"{pid}/smaps_rollup")
        if b"Pss" not in fields:  # it has ended, or has closed itself to inspection
            return otherwise if b"RssAnon" in self._fields(f"{pid}/status") else 0
        return fields[b"Pss"] - fields.get(b"Pss_File", 0) + fields.get(b"SwapPss", 0)

    def _tmpfs_bytes(self) -> int:
        found = map(os.fstatvfs, self._in_memory)
        return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in found)

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._folders[0])
        return disk.f_bfree * disk.f_frsize

    def _unlinked(self) -> Iterator[tuple[tuple[int, int], int]]:
        """Files that are open and have no name, which no walk finds, with their sizes."""
        counted = {os.fstat(each).st_dev for each in self._in_memory}
        for pid in self.pids():
            for number in self._list(f"{pid}/fd"):
                with suppress(OSError):
                    file = os.stat(f"{pid}/fd/{number}", dir_fd=self._proc)
                    is_unlinked = stat.S_ISREG(file.st_mode) and not file.st_nlink
                    if is_unlinked and file.st_dev not in counted:
                        yield (file.st_dev, file.st_ino), file.st_blocks * 512


def disk_bytes(folders: Sequence[Path]) -> int:
    # It fails if a file goes away under it, and still gives the total of the rest.
    found = subprocess.run(
        ["du", "-skc", "--", *folders],
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        check=False,
    )
    total = re.search(rb"(\d+)\s+total\n\Z", found.stdout)
    return int(total[1]) * 1024 if total else 0
