"""Validating JSON into named, typed values, by pydantic's rules.

pydantic-core does the validation, from a schema that pydantic normally derives. But importing
pydantic takes as long as the rest of start-up. So for JSON's own types, this module writes the same
schema itself.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Union, cast, get_args, get_origin

from ripresa.protocol.errors import Refused
from ripresa.protocol.values import schemas

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_LEAVES = {Any: "any", NoneType: "none", bool: "bool", int: "int", float: "float", str: "str"}
_PLAINER_MESSAGES = {"missing": "is missing", "extra_forbidden": "is not expected"}


class BadDefinition(Refused):
    """A function or class cannot be offered as it is written."""


class _NotPlain(Exception):
    """The type is not one of JSON's own, so its schema has to come from pydantic."""


class Adapter:
    """Validates an object with these `fields`, which are given as for a `TypedDict`.

    If `open_ended`, other keys pass through unchanged. `declared_schema` is the schema as pydantic
    derives it. Input is validated by `core_schema`, a variant that can also read back whatever the
    same types write.
    """

    def __init__(self, name: str, fields: dict[str, Any], open_ended: bool) -> None:
        self._name = name
        self._fields = fields
        self._extra: Literal["allow", "forbid"] = "allow" if open_ended else "forbid"
        self.is_plain = True  # whether the schema was written without pydantic
        try:
            self.declared_schema = self.core_schema = self._plain_schema()
        except _NotPlain:
            self.is_plain = False
            self.declared_schema = self._derived.core_schema
            self.core_schema = schemas.rewritten(self.declared_schema, schemas.reading)
        self.validate_json: Callable[..., dict[str, Any]]
        self.validate_json = schemas.json_reader(
            self.core_schema, schemas.validator(self.core_schema)
        )

    def json_schema(self) -> dict[str, Any]:
        return self._derived.json_schema()

    def json_form(self, fields: dict[str, Any]) -> Any:
        return self._derived.dump_python(fields, mode="json", warnings="error")

    def _plain_schema(self) -> Any:
        return {
            "type": "typed-dict",
            "fields": {name: _plain_field(hint) for name, hint in self._fields.items()},
            "extra_behavior": self._extra,
            "config": {"extra_fields_behavior": self._extra, **self.config},
        }

    @property
    def config(self) -> Any:
        # NaN and the infinities are written as constants, so that they are refused later rather
        # than silently turned into null.
        return {"title": self._name, "ser_json_inf_nan": "constants"}

    @cached_property
    def _derived(self) -> "TypeAdapter[dict[str, Any]]":
        from pydantic import PydanticUserError
        from typing_extensions import TypedDict

        from ripresa.protocol.values.read_back import type_adapter

        shape = cast(Any, TypedDict("Arguments", self._fields))  # type: ignore[operator]
        shape.__pydantic_config__ = {"extra": self._extra, **self.config}
        try:
            adapter = type_adapter(shape)
            # This raises if an annotation names a class that is not defined.
            adapter.core_schema["type"]
        except PydanticUserError as error:
            reason = error.message.splitlines()[0].split(". Set ")[0]
            message = f"{self._name}: its types cannot come from JSON: {reason}"
            raise BadDefinition(message) from None
        return adapter


def explain(name: str, root: str, error: Any, taken: Iterable[str]) -> str:
    return f"{name}: {problems_in(root, error)} (it takes: {', '.join(taken) or 'nothing'})"


def problems_in(root: str, error: Any) -> str:
    """pydantic's error as one line, with the path of each problem and none of the values."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        parts = schemas.visible(problem["loc"])
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p:.60}" for p in parts)
        text = _PLAINER_MESSAGES.get(
            problem["type"], problem["msg"].replace("Input should", "should")
        )
        problems.append(f"{root}{path} {text}".removeprefix("."))
    return "; ".join(problems)


def plain_schema(hint: Any) -> dict[str, Any] | None:
    """The schema of one of JSON's own types, and None for any other."""
    try:
        return _plain(hint)
    except _NotPlain:
        return None


def _plain_field(hint: Any) -> dict[str, Any]:
    required = get_origin(hint) is not NotRequired
    schema = _plain(hint if required else get_args(hint)[0])
    return {"type": "typed-dict-field", "schema": schema, "required": required}


def _plain(hint: Any) -> dict[str, Any]:
    hint = NoneType if hint is None else hint
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(hint, type) and hint in _LEAVES:
        return {"type": _LEAVES[hint]}
    if kind is list and len(parts) in (0, 1):
        (item,) = parts or (Any,)
        return {"type": "list", "items_schema": _plain(item)}
    if kind is dict and len(parts) in (0, 2):
        key, value = parts or (Any, Any)
        return {"type": "dict", "keys_schema": _plain(key), "values_schema": _plain(value)}
    if kind is Literal and parts and all(type(part) is str for part in parts):
        return {"type": "literal", "expected": list(parts)}
    if (kind is Union or kind is UnionType) and parts:
        choices = [_plain(part) for part in parts if part is not NoneType]
        schema = choices[0] if len(choices) == 1 else {"type": "union", "choices": choices}
        return {"type": "nullable", "schema": schema} if NoneType in parts else schema
    raise _NotPlain
