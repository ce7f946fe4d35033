"""Loads pydantic and the packages that the operator allows into a fork server.

A confined process cannot read files, so this loads all that a package may want later: its modules,
those of the packages that it requires, what their functions import, and their data files.
"""

import dis
import gc
import os
import pkgutil
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from types import CodeType, FunctionType, ModuleType

from ripresa.guests.python import ambient, conversion, data_files, library, sharing, tracking
from ripresa.guests.python.cpython import freeze
from ripresa.protocol.python import FOR_DEFAULTS, PYDANTIC, PYDANTIC_MODULES
from ripresa.util.distributions import packages_in, required_by

# These are not for a package's users, and may do anything when they are imported.
_NOT_FOR_IMPORT = ("__main__", "conftest", "setup", "test", "tests")
_UNWANTED = (
    *("pydantic.mypy", "pydantic.v1"),
    *("antigravity", "doctest", "idlelib", "pdb", "pydoc", "test", "this", "tkinter", "turtle"),
)
# Compiled code imports these in the middle of a call, where no search of bytecode finds them.
_LATE = ("_strptime", "decimal", "encodings.idna", "fractions", "uuid", "zoneinfo")
_OF_PYDANTIC = {*PYDANTIC_MODULES, "typing_inspection"}
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


def load(names: list[str]) -> None:
    # Nothing is shared while packages load, since some of them change the library's functions.
    sharing.SHARED.clear()
    ambient.follow_the_run()
    library.REPLAYABLE.update(FOR_DEFAULTS)
    earlier = {name.partition(".")[0] for name in sys.modules}
    wanted = set(names)
    if others := wanted - {PYDANTIC}:
        wanted.update(packages_in(required_by(others)))
    if PYDANTIC in wanted:
        _load_pydantic()
        wanted -= _OF_PYDANTIC
    for name in sorted(wanted):
        if name in names:
            _import_children(import_module(name))
        elif name.isidentifier() and name not in _NOT_FOR_IMPORT:
            _import_whole(name)
    loaded = {name.partition(".")[0] for name in sys.modules} - earlier - sys.stdlib_module_names
    for name in (*_LATE, *_late_imports(loaded)):
        with suppress(ImportError):  # It is for another platform.
            import_module(name)
    sharing.share_all()
    if PYDANTIC in sys.modules:
        _guard_pydantic()
    if others:
        _guard_others((loaded | wanted) - _OF_PYDANTIC)


def _load_pydantic() -> None:
    # A plugin is host code, such as a tracer, that the operator has not allowed.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    for name in sorted(PYDANTIC_MODULES):
        _import_children(import_module(name))
    pydantic = sys.modules[PYDANTIC]
    for name in pydantic.__all__:
        getattr(pydantic, name)
    # Each model with an `EmailStr` repeats this check of an optional package, which reads a file.
    with suppress(ImportError):
        pydantic.networks.import_email_validator()
        pydantic.networks.import_email_validator = lambda: None
        _import_whole("email_validator")
        _import_whole("idna")
    ambient.replace_clock_of_pydantic()
    conversion.preload()
    import_module("ripresa.guests.python.definitions")


def _guard_pydantic() -> None:
    """pydantic keeps almost no state, so its classes are frozen like the library's.

    Tracking all that it holds, as for other packages, would slow every event.
    """
    modules = _modules_of(_OF_PYDANTIC)
    for thing in sharing.SHARED.values():
        if isinstance(thing, type) and str(thing.__module__).partition(".")[0] in _OF_PYDANTIC:
            freeze(thing)
    public = [
        value
        for module in modules
        for name, value in vars(module).items()
        if "._" not in f".{module.__name__}.{name}" and not isinstance(value, ModuleType)
    ]
    parts = tracking.parts_of(public, _foreign_to(modules), skipping="__")
    tracking.track_containers(library.PACKAGE_SETTINGS, parts)
    generic_models = sys.modules["pydantic._internal._generics"]._GENERIC_TYPES_CACHE
    library.PACKAGE_SETTINGS.add_container(generic_models.data)


def _guard_others(packages: Collection[str]) -> None:
    modules = _modules_of(packages)
    foreign = _foreign_to(modules).difference(map(id, ambient.UNSEEDED))
    parts = tracking.parts_of([*modules, *ambient.UNSEEDED], foreign)
    tracking.track_everything(library.PACKAGE_SETTINGS, parts)
    library.GENERATORS.extend(ambient.UNSEEDED)
    data_files.keep([module for module in modules if module.__name__ in packages])
    # A package's options are often its globals. Each run has its own view, so it may set them.
    for module in modules:
        sharing.SHARED.pop(id(module), None)


def _modules_of(packages: Collection[str]) -> list[ModuleType]:
    return [
        module
        for name, module in sys.modules.items()
        if name.partition(".")[0] in packages
        and isinstance(module, ModuleType)
        and module.__name__.partition(".")[0] in packages  # `six` lists others under its own name.
    ]


def _foreign_to(modules: list[ModuleType]) -> set[int]:
    """The addresses of all other modules, of their globals, and of their classes."""
    own = {module.__name__ for module in modules}
    foreign = set()
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and module.__name__ not in own:
            foreign |= {id(module), id(vars(module)), *map(id, vars(module).values())}
    for thing in sharing.SHARED.values():
        if issubclass(type(thing), type):
            is_own = thing.__module__ in own
            (foreign.discard if is_own else foreign.add)(id(thing))
    return foreign


def _import_whole(name: str) -> None:
    # A module may be for another platform, or need an extra that is not installed.
    with suppress(Exception, SystemExit):
        _import_children(import_module(name))


def _import_children(module: ModuleType) -> None:
    for found in pkgutil.iter_modules(vars(module).get("__path__", [])):
        name = f"{module.__name__}.{found.name}"
        if found.name not in _NOT_FOR_IMPORT and name not in _UNWANTED:
            _import_whole(name)


def _late_imports(packages: Collection[str]) -> list[str]:
    """The modules of the standard library that these packages' functions import."""
    names = {
        name
        for thing in gc.get_objects()
        if type(thing) is FunctionType
        and str(thing.__globals__.get("__name__")).partition(".")[0] in packages
        for name in _imports_in(thing.__code__)
    }
    library_names = sys.stdlib_module_names.difference(_UNWANTED)
    return sorted(name for name in names if name.partition(".")[0] in library_names)


def _imports_in(code: CodeType) -> Iterator[str]:
    if _IMPORT_NAME in code.co_code[::2]:  # Disassembling every function would be slow.
        yield from (
            each.argval for each in dis.get_instructions(code) if each.opcode == _IMPORT_NAME
        )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant)
