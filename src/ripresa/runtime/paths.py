"""Naming a program's file in a way that outlasts a deploy, which may move the whole project."""

import os
from functools import lru_cache
from pathlib import Path

from ripresa.protocol.values import printable

_PROJECT_FILES = ("ripresa.toml", "pyproject.toml")


def path_in_project(file: Path) -> str:
    """The path from the project's root, or from the working folder if the file is in no project."""
    return _path_in_project(file, os.getcwd())


def file_in_project(path: str) -> Path:
    """The inverse of `path_in_project`, for the project that the working folder is in."""
    return Path(os.path.relpath(_root(Path.cwd(), os.getcwd()) / path))


@lru_cache(maxsize=1024)
def _path_in_project(file: Path, working_folder: str) -> str:
    absolute = Path(working_folder, file).resolve()
    return printable(os.path.relpath(absolute, _root(absolute.parent, working_folder)))


def _root(start: Path, working_folder: str) -> Path:
    roots = (
        folder
        for folder in (start, *start.parents)
        if any(os.path.isfile(folder / name) for name in _PROJECT_FILES)
    )
    return next(roots, Path(working_folder))
