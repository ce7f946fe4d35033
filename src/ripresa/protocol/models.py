"""A pydantic model as a value: its own JSON form, unless reading that would quietly change it."""

from datetime import datetime, time
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaSerializer, SchemaValidator, to_json, to_jsonable_python

from ripresa.protocol import schemas, values
from ripresa.protocol.errors import BadValue
from ripresa.protocol.sameness import Comparison, Difference

_JSON_TYPES = (dict, list, str, int, float, bool)


def json_form(model: Any) -> Any:
    try:
        return model.model_dump(mode="json")
    except ValueError:  # it holds bytes that are not text, or else this raises too
        return _serializer(model.__class__).to_python(model, mode="json", warnings=False)


def change_in(model: Any, form: Any) -> Difference | None:
    """What a step that takes this class would get wrong, with no error, if it were given `form`."""
    try:
        back = _validator(model.__class__).validate_json(to_json(form), strict=True)
    except Exception:  # a form that is for output only, which such a step would refuse
        return None
    return Comparison(_is_json_form, private=False).difference(model, back)


def _is_json_form(meant: Any, got: Any) -> bool:
    """Values travel as JSON, which has offsets for zones, and where no type is declared stay so."""
    if isinstance(meant, datetime | time) and type(meant) is type(got):
        return bool(meant.isoformat() == got.isoformat())
    if not _is_json(got):
        # A model is not validated when it is changed, and may hold the JSON form itself.
        return meant is not None and type(meant) is not type(got) and _is_json(meant)
    try:
        carried = values.decode(values.encode(meant))
        return bool(carried == got or to_jsonable_python(meant, by_alias=False) == got)
    except (BadValue, ValueError):
        return False


def _is_json(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in _JSON_TYPES


@lru_cache(maxsize=1024)
def _validator(kind: Any) -> SchemaValidator:
    return schemas.validator(schemas.rewritten(kind.__pydantic_core_schema__, schemas.reading))


@lru_cache(maxsize=1024)
def _serializer(kind: Any) -> SchemaSerializer:
    return schemas.serializer(schemas.rewritten(kind.__pydantic_core_schema__, schemas.writing))
