"""Keeps packages' data files in memory, such as time zones, since a guest can open no file."""

import builtins
import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from types import ModuleType
from typing import IO, Any

_CODE = (".py", ".pyc", ".pyi", ".so")
_MOST_BYTES = 128 << 20

_real_open, _real_stat = io.open, os.stat
_contents: dict[str, bytes] = {}
_stats: dict[str, os.stat_result] = {}


def keep(packages: list[ModuleType]) -> None:
    """Read the files of these packages. From then on, `open` and `stat` find them in memory."""
    resources.files("json")  # It imports parts of itself at its first use.
    size = 0
    for folder in (
        Path(each) for package in packages for each in vars(package).get("__path__", [])
    ):
        for path in (folder, *folder.rglob("*")):
            if path.suffix not in _CODE and path.exists():
                _stats[str(path)] = path.stat()
                if path.is_file():
                    size += path.stat().st_size
                    if size > _MOST_BYTES:
                        raise OSError(
                            f"with {folder}, packages have over {_MOST_BYTES:,} bytes of data"
                        )
                    _contents[str(path)] = path.read_bytes()
    vars(builtins)["open"] = vars(io)["open"] = _open
    vars(os)["stat"] = _stat


def is_kept(file: Any) -> bool:
    return _name(file) in _contents


def use_real_files() -> None:
    """Undo `keep`, in a process that is not confined and has a debugger that reads files."""
    vars(builtins)["open"] = vars(io)["open"] = _real_open
    vars(os)["stat"] = _real_stat


def _open(file: Any, mode: str = "r", *args: Any, **options: Any) -> IO[Any]:
    data = _contents.get(_name(file))
    if data is None or set(mode) - set("rbt"):
        with _absent_if_refused(file):
            return _real_open(file, mode, *args, **options)
    options.pop("buffering", None)
    stream = io.BytesIO(data)
    return stream if "b" in mode else io.TextIOWrapper(stream, *args[1:4], **options)


def _stat(path: Any, **options: Any) -> os.stat_result:
    with _absent_if_refused(path):
        return _stats.get(_name(path)) or _real_stat(path, **options)


def _name(file: Any) -> str:
    return "" if isinstance(file, int) else os.path.normpath(os.fsdecode(file))


@contextmanager
def _absent_if_refused(file: Any) -> Iterator[None]:
    """A package that looks in several places expects a missing file, and not a refusal."""
    try:
        yield
    except PermissionError:
        problem = "a program has only its packages' data files"
        raise FileNotFoundError(errno.ENOENT, problem, _name(file)) from None
