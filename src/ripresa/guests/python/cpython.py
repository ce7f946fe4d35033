"""Changes classes in ways that CPython has no interface for, by writing to their memory.

This must only be used in guest processes.
"""

import ctypes
import gc

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
HEAP_TYPE = 1 << 9  # This is Py_TPFLAGS_HEAPTYPE, which the interpreter's built-in classes lack.
_TypeWords = ctypes.c_size_t * 32


class _Sample:
    pass


# The offset of `tp_flags` may vary between builds, so we find it by searching a sample class.
_FLAGS = _TypeWords.from_address(id(_Sample))[:].index(_Sample.__flags__)


def freeze(cls: type) -> None:
    """Make a class refuse changes, as the built-in ones do."""
    if not cls.__flags__ & _IMMUTABLE:
        _TypeWords.from_address(id(cls))[_FLAGS] |= _IMMUTABLE


def set_method(cls: type, name: str, method: object) -> None:
    """Change any class, even a built-in one. Each subclass that inherits the name sees it."""
    # From 3.13 on, `setattr` updates a built-in type's slots but writes to a dict that is not read.
    (names,) = gc.get_referents(vars(cls))
    words = _TypeWords.from_address(id(cls))
    was_immutable = cls.__flags__ & _IMMUTABLE
    words[_FLAGS] &= ~_IMMUTABLE
    names[name] = method
    setattr(cls, name, method)
    words[_FLAGS] |= was_immutable
