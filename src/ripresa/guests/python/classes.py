"""Hides the classes that one run defines from the other runs of its process.

A class can be found through its bases, which may belong to the library and so be shared. An
abstract base class also consults its subclasses and its registry for each `isinstance`, and caches
the answers.
"""

from abc import ABCMeta
from typing import Any
from weakref import ref

from ripresa.guests.python.cpython import HEAP_TYPE, set_method
from ripresa.guests.python.sharing import SHARED

_native_subclasses = type.__subclasses__
_native_init_subclass = vars(object)["__init_subclass__"]
_native_register = ABCMeta.register

# The addresses of the program's classes that runs share. A run sees one once it has defined it.
BUILT_ONCE: set[int] = set()


class Classes:
    """The classes that one run has defined."""

    def __init__(self) -> None:
        self._made: dict[int, ref[type]] = {}  # These are by address.
        self.registries: list[type] = []
        self.registrations = 0
        # These are the library's abstract classes whose answers to `isinstance` this run may have
        # changed, by address.
        self.extended: dict[int, Any] = {}

    def add(self, cls: type) -> None:
        self._made.pop(id(cls), None)  # A dead class may have had this address.
        self._made[id(cls)] = ref(cls)
        if isinstance(cls, ABCMeta):
            for base in cls.__mro__:
                if id(base) in SHARED and isinstance(base, ABCMeta):
                    self.extended[id(base)] = base
            self.clear_caches()

    def clear_caches(self) -> None:
        """Forget cached `isinstance` answers. Called before and after each event of the run."""
        for base in self.extended.values():
            base._abc_caches_clear()

    def visible(self, among: list[type]) -> list[type]:
        """The library's classes, and then this run's in the order that it defined them."""
        of_library = [
            cls
            for cls in among
            if (id(cls) in SHARED and id(cls) not in BUILT_ONCE) or not cls.__flags__ & HEAP_TYPE
        ]
        others = set(map(id, among)).difference(map(id, of_library))
        made = [each() for address, each in list(self._made.items()) if address in others]
        return of_library + [cls for cls in made if cls is not None]


# This belongs to the run that is being fed. It is None while the library loads.
current: Classes | None = None


def separate() -> None:
    set_method(object, "__init_subclass__", classmethod(_init_subclass))
    set_method(type, "__subclasses__", _subclasses)
    set_method(ABCMeta, "register", _register)


def _init_subclass(cls: type, /, **keywords: Any) -> None:
    _native_init_subclass(cls, **keywords)
    if current is not None:
        current.add(cls)


def _subclasses(cls: type) -> list[type]:
    subclasses: list[type] = _native_subclasses(cls)
    if current is None or (id(cls) not in SHARED and cls.__flags__ & HEAP_TYPE):
        return subclasses
    return current.visible(subclasses)


def _register(cls: Any, subclass: Any) -> Any:
    """Implement `ABCMeta.register` without changing the registry of a shared class.

    The run registers with a private subclass instead, which other runs cannot see.
    """
    if current is not None:
        current.registrations += 1
        if id(cls) in SHARED and not (isinstance(subclass, type) and issubclass(subclass, cls)):
            cls = type(cls)(cls.__name__, (cls,), {"__module__": cls.__module__, "__slots__": ()})
            # Its base refers to it only weakly, so we keep it alive.
            current.registries.append(cls)
    return _native_register(cls, subclass)
