"""Finds the files that the host's own code was loaded from.

The host runs these unconfined, so a change to a repo must not be able to edit them.
"""

import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def files_of_app(file: Path) -> Iterator[Path]:
    """An app's file, and the modules that have been imported from its folder or its package."""
    folder = Path(os.path.abspath(file)).parent
    while (folder.parent / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    yield file
    yield from imported_from(folder)


def imported_from(folder: Path) -> Iterator[Path]:
    """The files of the modules imported so far from under `folder`, except for libraries."""
    home = os.path.join(os.path.abspath(folder), "")
    for module in list(sys.modules.values()):
        file = inspect.getattr_static(module, "__file__", None)
        if (
            isinstance(file, str)
            and os.path.abspath(file).startswith(home)
            and not _is_library(file)
        ):
            yield Path(file)


def _is_library(file: str) -> bool:
    """Whether the file belongs to an installed package, the standard library or Ripresa."""
    homes = (os.path.dirname(os.__file__), Path(__file__).parents[1])
    return "/site-packages/" in file or any(file.startswith(f"{home}/") for home in homes)
