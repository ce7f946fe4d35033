"""Loads pydantic and the packages that the operator allows into a fork server.

A confined process cannot read files, so this loads all that a package may want later: its modules,
those of the packages that it requires, and what their functions import.
"""

import pkgutil
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from ripresa.guests.python import conversion, sharing
from ripresa.protocol.python import PYDANTIC, PYDANTIC_MODULES

# These are not for a package's users, and may do anything when they are imported.
_NOT_FOR_IMPORT = ("__main__", "conftest", "setup", "test", "tests")
_SKIPPED = ("pydantic.mypy", "pydantic.v1")
# Importing these has effects, or takes long for something that no guest could use.
_UNWANTED_LIBRARY = ("antigravity", "doctest", "idlelib", "pdb", "pydoc", "this", "tkinter")


def load(names: list[str]) -> None:
    sharing.SHARED.clear()  # An import may still change the library, since no run exists yet.
    if PYDANTIC in names:
        for name in sorted(PYDANTIC_MODULES):
            _import_whole(import_module(name))
        pydantic = sys.modules[PYDANTIC]
        for name in pydantic.__all__:
            getattr(pydantic, name)
        pydantic.create_model("Warm", text=(str, ""))
        conversion.preload()
    for name in names:
        if name != PYDANTIC:
            _import_whole(import_module(name))
    sharing.share_all()


def _import_whole(module: ModuleType) -> None:
    for found in pkgutil.iter_modules(vars(module).get("__path__", [])):
        name = f"{module.__name__}.{found.name}"
        if found.name not in _NOT_FOR_IMPORT and name not in _SKIPPED:
            # A module may be for another platform, or need an extra that is not installed.
            with suppress(Exception, SystemExit):
                _import_whole(import_module(name))
