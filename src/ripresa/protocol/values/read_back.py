"""Reads a result or an argument as the next step would, to see whether that changes it."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import (
    TYPE_CHECKING,
    Any,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)
from uuid import UUID

from pydantic_core import SchemaSerializer, SchemaValidator, to_json, to_jsonable_python

from ripresa.protocol.values import schemas
from ripresa.protocol.values.annotations import KEYS, Place, has_fields
from ripresa.protocol.values.comparison import MASKED, Comparison, Difference, identical
from ripresa.protocol.values.scalars import scalar_form

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_JSON_SCALARS = (str, int, float, bool)
_BY_EQUALITY = (str, int, bool, type(None), date, timedelta, UUID)
# Equality misses the sign of a zero and the offset of a time.
_BY_TEXT = (float, Decimal, datetime)
_SEQUENCES = (list, tuple, deque)
_COLLECTIONS = (*_SEQUENCES, set, frozenset)


def model_form(model: Any) -> Any:
    try:
        return model.model_dump(mode="json")
    except ValueError:  # it holds bytes that are not text, or else this raises too
        return _serializer(model.__class__).to_python(model, mode="json", warnings=False)


def change_in(value: Any, form: Any) -> Difference | None:
    """What a step that takes this model's or dataclass's own class would silently get wrong."""
    if (validate := validator_of(value.__class__)) is None:
        return None
    try:
        back = validate(to_json(form), strict=True)
    except Exception:  # a form that is for output only, which such a step would refuse
        return None
    return None if _is_copy(value, back) else change_through(type(value), value, back)


def _is_copy(meant: Any, got: Any) -> bool:
    """A quick test for models of the most common types. If it fails, a comparison must decide."""
    kind = type(meant)
    if kind is not type(got):
        return False
    if kind in _BY_EQUALITY:
        return bool(meant == got)
    if kind is list:
        return len(meant) == len(got) and all(map(_is_copy, meant, got))
    if kind in _BY_TEXT:
        return str(meant) == str(got)
    if not hasattr(kind, "__pydantic_root_model__") or meant.__pydantic_extra__:
        return meant is got or identical(meant, got)
    before, after = meant.__dict__, got.__dict__
    return list(before) == list(after) and all(map(_is_copy, before.values(), after.values()))


def change_through(hint: Any, value: Any, back: Any) -> Difference | None:
    """`back` is what `hint` read. Each object in `value` must also pass `change_in`."""
    return _InTransit().difference(value, back, Place(hint))


class _InTransit(Comparison):
    """A value must come back wherever its type is declared. Elsewhere its JSON form is enough."""

    private = False

    def _inside(self, meant: Any, got: Any, place: Place) -> Difference | None:
        if isinstance(meant, datetime | time) and meant.isoformat() == got.isoformat():
            return None  # JSON has offsets for zones
        return super()._inside(meant, got, place)

    def _of_mappings(self, meant: Any, got: Any, place: Place) -> Difference | None:
        has_other_names = meant.keys() != got.keys() and all(type(key) is str for key in meant)
        if has_other_names and not place.part(dict, KEYS).declares(str):
            # The annotation has turned text into its type of key, or is a `TypedDict`.
            if len(meant) == len(got):
                got = dict(zip(meant, got.values(), strict=True))
            elif not place.is_in_class():
                return None
        return super()._of_mappings(meant, got, place)

    def _of_types(self, meant: Any, got: Any, place: Place) -> Difference | None:
        is_named = hasattr(meant, "_fields") and place.declares(type(meant))  # a `NamedTuple`
        if isinstance(meant, _SEQUENCES) and isinstance(got, _SEQUENCES) and not is_named:
            return self._of_items(meant, got, place)
        if isinstance(meant, Mapping) and isinstance(got, Mapping):
            return self._of_mappings(meant, got, place)
        if _is_equal_scalar(meant, got):
            return None
        is_object = has_fields(type(meant)) or type(meant) is dict
        if not place.is_in_class():
            # A loose or wrong annotation is no fault of the value, and nor is a base class:
            # all the fields travel, and a step that takes the value's own class gets them.
            if not place.declares(type(meant)) or (is_object and place.takes_any_object()):
                return None
        elif not place.declares(type(meant)):
            if hasattr(meant, "get_secret_value"):
                return Difference(MASKED)
            if has_fields(type(meant)) and type(got) is dict:
                return change_in(meant, got)
            if _is_other_form(meant, got):
                return None
        return super()._of_types(meant, got, place)


def _is_equal_scalar(meant: Any, got: Any) -> bool:
    """As a `StrEnum`'s member and its text are."""
    is_member = isinstance(meant, Enum) != isinstance(got, Enum)
    return is_member and bool(meant == got)


def _is_other_form(meant: Any, got: Any) -> bool:
    """Whether one is the JSON form of the other, or they are equal."""
    if isinstance(meant, _COLLECTIONS) and isinstance(got, _COLLECTIONS):
        return len(meant) == len(got)
    if got is not None and type(got) not in (dict, list, *_JSON_SCALARS):
        # Defaults and assignments are not validated, so a field may hold the JSON form itself.
        if type(meant) in (dict, list, *_JSON_SCALARS):
            return True
        return bool(meant == got)
    try:
        return bool(got in (meant, scalar_form(meant)) or got == to_jsonable_python(meant))
    except ValueError:
        return False


def type_adapter(hint: Any) -> "TypeAdapter[Any]":
    """pydantic's, which before Python 3.12 takes no `typing.TypedDict` by itself."""
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    _describe_typed_dicts(hint, set())
    return TypeAdapter(hint)


def _describe_typed_dicts(hint: Any, seen: set[type]) -> None:
    """Have pydantic read each `typing.TypedDict` in an annotation as one of `typing_extensions`."""
    from typing_extensions import TypedDict
    from typing_extensions import is_typeddict as is_either_typeddict

    parts = get_args(hint)
    if (is_either_typeddict(hint) or is_dataclass(hint)) and hint not in seen:
        seen.add(hint)
        fields = get_type_hints(hint, include_extras=True)
        parts = tuple(fields.values())
        if is_typeddict(hint):
            for name in hint.__optional_keys__:
                if get_origin(fields[name]) not in (Required, NotRequired):
                    fields[name] = NotRequired[fields[name]]
            twin = TypedDict(hint.__name__, fields)  # type: ignore[misc]
            hint.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)
    for part in parts:
        _describe_typed_dicts(part, seen)


@lru_cache(maxsize=1024)
def validator_of(kind: Any) -> Callable[..., Any] | None:
    """Its `validate_json`. None for a type that cannot come from JSON, and that no step takes."""
    try:
        adapter = type_adapter(kind)
        schema = schemas.rewritten(adapter.core_schema, schemas.reading)
        # Most models can read what they write, and building a second validator is slow.
        if schema == adapter.core_schema and isinstance(adapter.validator, SchemaValidator):
            return schemas.json_reader(schema, adapter.validator)
        return schemas.json_reader(schema, schemas.validator(schema))
    except MemoryError:
        raise
    except Exception:
        return None


@lru_cache(maxsize=1024)
def _serializer(kind: Any) -> SchemaSerializer:
    return schemas.serializer(schemas.rewritten(kind.__pydantic_core_schema__, schemas.writing))
