"""What annotations declare about a value, and about each place inside it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, is_dataclass
from functools import lru_cache
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

# As the name of a part, this stands for the keys of a mapping or the items of a set.
KEYS = object()


class Place:
    """A position in a value. Its annotation is worked out only when a comparison asks for it."""

    __slots__ = ("_container", "_hint", "_name", "_outer")

    def __init__(
        self, hint: Any, outer: "Place | None" = None, container: type = object, name: Any = None
    ) -> None:
        self._hint = hint
        self._outer = outer
        self._container = container
        self._name = name

    def part(self, container: type, name: Any) -> "Place":
        """The place of a field, a key or an index, in the `container` that is at this place."""
        return Place(None, self, container, name)

    def declares(self, kind: type) -> bool:
        """Whether the annotation names exactly this class, alone or in a union."""
        declared = (get_origin(hint) or hint for hint in self._hints())
        return generic_of(kind) in (dict if _is_typed_dict(d) else generic_of(d) for d in declared)

    def takes_any_object(self) -> bool:
        """Whether the annotation leaves open what a JSON object here holds."""
        return any(
            hint in (Any, object)
            or (_is_mapping(get_origin(hint) or hint) and get_args(hint)[1:] in ((), (Any,)))
            for hint in self._hints()
        )

    def is_in_class(self) -> bool:
        """Whether it is somewhere inside a model or a dataclass."""
        return self._outer is not None and (
            has_fields(self._container) or self._outer.is_in_class()
        )

    def default(self) -> Any:
        """`MISSING` unless this is a field with a default."""
        for listing in ("__pydantic_fields__", "__dataclass_fields__"):
            if field := getattr(self._container, listing, {}).get(self._name):
                return field.default
        return getattr(self._container, self._name, MISSING) if type(self._name) is str else MISSING

    def _hints(self) -> list[Any]:
        if self._outer is None:
            return list(_alternatives(self._hint))
        around = self._outer._hints()
        if self._name in (fields := _fields_of(self._container)):
            variables = _variables(self._container, around)
            return list(_alternatives(_substituted(fields[self._name], variables)))
        return [each for hint in around for each in _alternatives(_part_of(hint, self._name))]


def resolved(hint: Any, names: dict[str, Any]) -> Any:
    """One annotation as a type. A function's others may be known only to a type checker."""
    if isinstance(hint, type):
        return hint
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def has_fields(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields__") or is_dataclass(kind)


def generic_of(kind: Any) -> Any:
    """pydantic makes a class for `Page[int]`, whose instances equal those of `Page`."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def adds_to_classes(hint: Any) -> bool:
    """False if reading through `hint` is no more than reading each object as its own class."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return len([p for p in parts if p is not NoneType]) > 1 or any(map(adds_to_classes, parts))
    if kind in (Literal, Ellipsis):
        return False
    if kind is Annotated or not isinstance(kind, type):
        return True
    if has_fields(kind):
        return bool(parts) or generic_of(kind) is not kind
    return _is_typed_dict(kind) or hasattr(kind, "_fields") or any(map(adds_to_classes, parts))


def declares_keys(hint: Any) -> bool:
    """Whether an annotation has a mapping in it whose keys are of a type other than text."""
    # Each class is visited once. Classes that name each other have exponentially many paths.
    hints, seen = [hint], set()
    while hints:
        hint = hints.pop()
        kind, parts = get_origin(hint) or hint, get_args(hint)
        if kind is ClassVar:
            continue
        if _is_mapping(kind) and parts and parts[0] not in (str, Any, object):
            return True
        hints += parts
        is_new_class = isinstance(kind, type) and kind not in seen
        if is_new_class and not hasattr(kind, "__pydantic_core_schema__"):
            seen.add(kind)
            with suppress(NameError, TypeError):  # annotations that only a type checker can read
                hints += get_type_hints(kind).values()
    return False


def _alternatives(hint: Any) -> Iterator[Any]:
    """The members of a union, or the one type, without aliases and qualifiers."""
    kind, parts = get_origin(hint), get_args(hint)
    if kind in (Union, UnionType):
        for part in parts:
            yield from _alternatives(part)
    elif kind in (Annotated, Required, NotRequired):
        yield from _alternatives(parts[0])
    elif kind is Literal:
        yield from map(type, parts)
    elif hasattr(hint, "__supertype__"):  # a `NewType`
        yield from _alternatives(hint.__supertype__)
    elif hasattr(hint, "__value__"):  # a `type` statement
        variables = dict(zip(hint.__type_params__, parts, strict=False))
        yield from _alternatives(_substituted(hint.__value__, variables))
    else:
        yield hint


def _part_of(hint: Any, name: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if _is_typed_dict(kind):
        return _substituted(_fields_of(kind).get(name), _variables(kind, [hint]))
    if hasattr(kind, "_fields"):  # a `NamedTuple`
        return dict(enumerate(_fields_of(kind).values())).get(name)
    if not parts:
        return Any if kind in (Any, object, dict, list, tuple) else None
    if _is_mapping(kind):
        return parts[0] if name is KEYS else parts[-1]
    if kind is tuple and parts[-1] is not Ellipsis:
        return dict(enumerate(parts)).get(name)
    return parts[0]


@lru_cache(maxsize=1024)
def _fields_of(kind: Any) -> dict[str, Any]:
    if hasattr(kind, "__pydantic_fields__"):
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    try:
        return get_type_hints(kind)
    except (NameError, TypeError):  # annotations that only a type checker can read
        return {}


def _variables(kind: type, hints: list[Any]) -> dict[Any, Any]:
    """What the type variables of a generic class stand for, if one of `hints` says."""
    given = next((get_args(hint) for hint in hints if get_origin(hint) is kind), ())
    return dict(zip(getattr(kind, "__parameters__", ()), given, strict=False))


def _substituted(hint: Any, variables: dict[Any, Any]) -> Any:
    if variables and get_origin(hint) and (unbound := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(each, each) for each in unbound)]
    return next((given for each, given in variables.items() if each is hint), hint)


def _is_typed_dict(kind: Any) -> bool:
    """`typing.is_typeddict` does not know those of `typing_extensions`."""
    return isinstance(kind, type) and hasattr(kind, "__required_keys__")


def _is_mapping(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Mapping) and not _is_typed_dict(kind)
