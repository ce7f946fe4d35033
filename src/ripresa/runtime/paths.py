"""Naming a program's file in a way that outlasts a deploy, which may move the whole project."""

import os
from functools import lru_cache
from pathlib import Path

from ripresa.protocol.values import printable

_PROJECT_FILES = ("ripresa.toml", "pyproject.toml")


def path_in_project(file: Path) -> str:
    """The path from the project's root, or from the working folder if the file is in no project."""
    return _path_in_project(file, os.getcwd())


@lru_cache(maxsize=1024)
def _path_in_project(file: Path, working_folder: str) -> str:
    absolute = Path(working_folder, file).resolve()
    roots = (
        folder
        for folder in absolute.parents
        if any(os.path.isfile(folder / name) for name in _PROJECT_FILES)
    )
    return printable(os.path.relpath(absolute, next(roots, working_folder)))
