"""Writing a backup, or a SQLite store, so that it appears under its name whole or not at all."""

import asyncio
import os
import tempfile
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import BinaryIO

from ripresa.backups.layout import verify
from ripresa.protocol.backups import BackupInfo
from ripresa.protocol.errors import Refused, StoreError

_DRAFT = ".partial"


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"cannot {action}: {error.strerror or error}") from None


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise Refused(f"{path} exists, and a backup overwrites nothing; choose another name")


async def save(path: Path, chunks: AsyncGenerator[bytes, None]) -> BackupInfo:
    """Write a backup that only its owner can read, and check it before it gets its name."""
    require_absent(path)
    with explained(f"write {path}"):
        descriptor, draft = tempfile.mkstemp(_DRAFT, _draft_prefix(path), path.parent)
        try:
            with open(descriptor, "w+b") as file:
                async with aclosing(chunks):
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
                info = await asyncio.to_thread(_sync_and_verify, file)
            # A rename would replace a file that has appeared meanwhile, so the name is taken first.
            # A hard link would do both at once, but many backup disks and shares have none.
            path.touch(0o600, exist_ok=False)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _sync(path.parent)
    return info


@contextmanager
def new_sqlite_file(path: Path) -> Iterator[Path]:
    """Give a path at which to build and close a store, which then becomes the store at `path`."""
    for leftover in (Path(f"{path}-wal"), Path(f"{path}-journal")):
        if leftover.exists():
            raise Refused(
                f"{leftover} is left from an earlier store, and SQLite would corrupt the restored"
                " one with it; move it aside"
            )
    with explained(f"create the store {path}"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(_DRAFT, _draft_prefix(path), path.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            # On closing, SQLite copies its WAL into the file. If that fails, it raises no error.
            if Path(f"{draft}-wal").exists():
                raise StoreError(
                    f"cannot create the store {path}: a write failed; is the disk full?"
                )
            _sync(draft)
            os.link(draft, path)  # This fails if another process has made a store there meanwhile.
        _sync(path.parent)


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:40]}."  # The whole name could leave no room for the rest.


def _sync_and_verify(file: BinaryIO) -> BackupInfo:
    file.flush()
    os.fsync(file.fileno())
    return verify(file, "the new backup")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
