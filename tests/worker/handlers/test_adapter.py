"""The schemas that are written out are those that pydantic derives."""

import datetime
import enum
import typing
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import Field

from ripresa.protocol.values.adapter import Adapter


class Colour(enum.StrEnum):
    RED = "red"


class Count(int):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return {"type": "int", "ge": 0}


PLAIN = [
    *(Any, type(None), bool, int, float, str, list, dict),
    *(list[int], dict[str, Any], dict[int, list[str | None]], Literal["a", "b"]),
    *(int | None, int | str, float | int | None, Any | None, Literal["a"] | int, list[int] | str),
    *(typing.List, typing.Dict[str, int], typing.Optional[bool]),  # noqa: UP006, UP045
]
OTHER = [Colour, Count, datetime.date, list[Colour], Literal[1], Annotated[int, Field(gt=0)]]


def essence(schema):
    """Less what only names the schema."""
    fields = {
        name: {key: value for key, value in field.items() if key != "metadata" or value}
        for name, field in schema["fields"].items()
    }
    own = {key: value for key, value in schema.items() if key not in ("cls", "ref") and value}
    return own | {"fields": fields}


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize("hint", PLAIN, ids=str)
def test_the_schema_is_that_of_pydantic(hint, open_ended):
    adapter = Adapter("name", {"needed": hint, "optional": NotRequired[hint]}, open_ended)
    assert adapter.is_plain
    assert "_derived" not in vars(adapter)
    assert essence(adapter.core_schema) == essence(adapter._derived.core_schema)


@pytest.mark.parametrize("hint", OTHER, ids=str)
def test_other_types_are_left_to_pydantic(hint):
    adapter = Adapter("name", {"needed": hint}, open_ended=False)
    assert not adapter.is_plain
    assert adapter.declared_schema is adapter._derived.core_schema
