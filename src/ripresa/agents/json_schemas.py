"""Checking values against a JSON Schema that someone else wrote."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import regress
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from ripresa.worker.handlers.shapes import BadDefinition

_SHOWN_CHARS = 200


def validator_of(schema: dict[str, Any]) -> Validator:
    names_draft = isinstance(schema.get("$schema"), str)
    draft: Any = validator_for(schema if names_draft else {}, Draft202012Validator)
    try:
        # Checking formats would refuse each pattern that is JavaScript's and not also Python's.
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise BadDefinition(f"its schema is not valid: {error.message:.200}") from None
    # At a reference to a root that names its draft, the library would go back to its own keywords.
    unnamed = {key: value for key, value in schema.items() if key != "$schema"}
    # An empty registry stops it from fetching a schema that a `$ref` names.
    validator: Validator = _with_ecma_patterns(draft)(unnamed, registry=Registry())
    return validator


def misfits(validator: Validator, value: Any) -> Iterator[ValidationError]:
    """It stops at a part of the schema that cannot be read, and leaves the rest to its author."""
    with suppress(re.error, Unresolvable):
        yield from validator.iter_errors(value)


def explain(error: ValidationError, root: str) -> str:
    """A long value is left out and not cut, since half of a secret would escape redaction."""
    message, shown = error.message, repr(error.instance)
    if len(shown) > _SHOWN_CHARS // 2:
        message = message.replace(shown, "the value")
    return f"{root}{error.json_path[1:]:.{_SHOWN_CHARS}}: {message:.{_SHOWN_CHARS}}"


@lru_cache(maxsize=1024)
def _readings(pattern: str) -> list[Callable[[str], object]]:
    """The standard says ECMA-262, but a schema that Python code made has Python's patterns."""
    found: list[Callable[[str], object]] = []
    with suppress(regress.RegressError):
        found.append(regress.Regex(pattern, "u").find)
    with suppress(re.error, OverflowError), warnings.catch_warnings(action="ignore"):
        found.append(re.compile(pattern).search)
    return found


def _matches(pattern: str, text: str) -> bool:
    return any(search(text) is not None for search in _readings(pattern))


@cache
def _with_ecma_patterns(draft: Any) -> Any:
    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and _readings(wanted) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def by_pattern(validator: Any, parts: Any, value: Any, schema: Any) -> Iterator[Any]:
        for wanted, part in parts.items():
            for key in value if isinstance(value, dict) else ():
                if _matches(wanted, key):
                    yield from validator.descend(value[key], part, path=key, schema_path=wanted)

    def additional(validator: Any, part: Any, value: Any, schema: Any) -> Iterator[Any]:
        patterns = schema.get("patternProperties", ())
        if isinstance(value, dict) and all(map(_readings, patterns)):
            rest = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
            listed = {"properties": schema.get("properties", {})}
            yield from draft.VALIDATORS["additionalProperties"](validator, part, rest, listed)

    keywords = {
        "pattern": pattern,
        "patternProperties": by_pattern,
        "additionalProperties": additional,
    }
    return extend(draft, keywords)  # type: ignore[no-untyped-call]
