"""Finds the state that a package or a shared class holds, so that `settings` can track it."""

import ctypes
import dis
import gc
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper
from itertools import count
from random import Random
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from ripresa.guests.python.cpython import HEAP_TYPE
from ripresa.guests.python.settings import CONTAINERS, Settings
from ripresa.guests.python.sharing import TRACKED_FUNCTIONS

# These are the interpreter's own tables, and caches that never change an answer. The guard tracks
# the annotations of a shared object once a program asks for them.
_NOT_STATE = frozenset(
    {"__annotations__", "__builtins__", "__loader__", "__spec__", "__all__", "__path__"}
    | {"_abc_impl", "__pydantic_setattr_handlers__"}
)
_STORE_DEREF = dis.opmap["STORE_DEREF"]
# A class is tracked in another way, and the others only wrap a function.
_WITHOUT_OWN_STATE = (type, classmethod, staticmethod)
_UNSET = object()


def parts_of(
    roots: Iterable[object], foreign: Container[int], skipping: str | tuple[()] = ()
) -> list[Any]:
    """All the objects that can be reached from `roots`, without passing a foreign address.

    Attributes of classes and modules whose names start with `skipping` are not followed.
    """
    found: dict[int, object] = {}
    stack = list(roots)
    while stack:
        thing = stack.pop()
        if id(thing) not in found and id(thing) not in foreign and not _is_built_in_class(thing):
            found[id(thing)] = thing
            stack += _held_by(thing, skipping)
    return list(found.values())


def _is_built_in_class(thing: Any) -> bool:
    return issubclass(type(thing), type) and not thing.__flags__ & HEAP_TYPE


def _held_by(thing: Any, skipping: str | tuple[()]) -> Iterator[object]:
    # A lazy proxy may run code when `isinstance` asks for its class, so `type` is used throughout.
    if issubclass(type(thing), type | ModuleType):
        for name, value in vars(thing).items():
            if name not in _NOT_STATE and not name.startswith(skipping):
                yield value
    elif type(thing) is FunctionType:
        yield from (thing.__defaults__, thing.__closure__, *vars(thing).values())
        yield from (thing.__kwdefaults__ or {}).values()
    elif type(thing) is _lru_cache_wrapper:
        yield thing.__wrapped__
    else:
        attributes = _attributes_of(thing) or {}
        yield from (value for name, value in attributes.items() if name not in _NOT_STATE)
        yield from (part for part in gc.get_referents(thing) if part is not _attributes_of(thing))


def _attributes_of(thing: object) -> dict[str, Any] | None:
    try:
        attributes = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return None
    return attributes if type(attributes) is dict else None


def track_containers(settings: Settings, parts: list[Any]) -> None:
    """This is enough for code that assigns nothing itself, since a program's guard refuses to."""
    for part in parts:
        if issubclass(type(part), CONTAINERS):
            settings.add_container(part)


def track_everything(settings: Settings, parts: list[Any]) -> None:
    track_containers(settings, parts)
    for part in parts:
        kind = type(part)
        attributes = None if issubclass(kind, _WITHOUT_OWN_STATE) else _attributes_of(part)
        if attributes is not None:
            settings.add_container(attributes)
        if issubclass(kind, type):
            settings.add_class(part)
        elif kind is FunctionType:
            TRACKED_FUNCTIONS.add(id(part))
            for name, cell in zip(part.__code__.co_freevars, part.__closure__ or (), strict=True):
                if name in _assigned_cells(part.__code__):
                    _track_attributes(settings, cell, [vars(type(cell))["cell_contents"]])
        elif kind is _lru_cache_wrapper:
            settings.cache_clearers.append(part.cache_clear)
        elif kind is count:
            _track_count(settings, part)
        elif issubclass(kind, Random):
            with suppress(NotImplementedError):  # `SystemRandom` has no state.
                settings.add(part.getstate, part.setstate)
        elif slots := _slots_of(kind):
            _track_attributes(settings, part, slots)


def _assigned_cells(code: CodeType) -> Iterator[str]:
    if _STORE_DEREF in code.co_code[::2]:
        yield from (
            each.argval for each in dis.get_instructions(code) if each.opcode == _STORE_DEREF
        )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _assigned_cells(constant)


def _slots_of(kind: type) -> list[MemberDescriptorType]:
    tables = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        each for table in tables for each in table.values() if type(each) is MemberDescriptorType
    ]


def _track_attributes(settings: Settings, owner: object, descriptors: list[Any]) -> None:
    def read(descriptor: Any) -> object:
        try:
            return descriptor.__get__(owner)
        except (AttributeError, ValueError):  # A slot or a cell is empty.
            return _UNSET

    def write(values: tuple[object, ...]) -> None:
        for descriptor, value in zip(descriptors, values, strict=True):
            if value is not _UNSET:
                descriptor.__set__(owner, value)
            elif read(descriptor) is not _UNSET:
                descriptor.__delete__(owner)

    settings.add(lambda: tuple(map(read, descriptors)), write)


def _track_count(settings: Settings, counter: "count[int]") -> None:
    """`itertools.count` cannot be set. Its next number is the word after the object's header."""
    word = ctypes.c_ssize_t.from_address(id(counter) + object.__basicsize__)
    if repr(counter) == f"count({word.value})":  # With a step, it keeps the number elsewhere.
        vars(word)["counter"] = counter  # This keeps the address valid.
        settings.add(lambda: word.value, lambda value: setattr(word, "value", value))
