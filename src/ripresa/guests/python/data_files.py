"""Keeps packages' data files in memory, such as time zones, since a guest can open no file."""

import builtins
import errno
import io
import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from ripresa.guests.python import collector

_CODE = (".py", ".pyc", ".pyi", ".so")
_MOST_BYTES = 128 << 20

_real_open, _real_stat = io.open, os.stat
_contents: dict[str, bytes] = {}
_stats: dict[str, os.stat_result] = {}


def keep(packages: list[ModuleType]) -> None:
    """Read the files of these packages. From then on, they are the only files that a run finds."""
    import_module("importlib.readers")  # `importlib.resources` imports this at its first use.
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


def _open(file: Any, mode: str = "r", *args: Any, **options: Any) -> IO[Any]:
    if collector.current is None:
        return _real_open(file, mode, *args, **options)
    if set(mode) - set("rbt"):
        raise PermissionError(errno.EPERM, "a program cannot write files", str(file))
    stream = io.BytesIO(_find(_contents, file))
    options.pop("buffering", None)
    return stream if "b" in mode else io.TextIOWrapper(stream, *args[1:4], **options)


def _stat(path: Any, **options: Any) -> os.stat_result:
    found: os.stat_result = (
        _real_stat(path, **options) if collector.current is None else _find(_stats, path)
    )
    return found


def _find(table: dict[str, Any], path: Any) -> Any:
    name = os.path.normpath(os.fsdecode(path))
    if name not in table:
        raise FileNotFoundError(errno.ENOENT, "a program has only its packages' data files", name)
    return table[name]
