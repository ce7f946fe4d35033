"""The short cut for simple models gives just what reading them back would."""

from datetime import UTC, date, datetime, timedelta, timezone
from itertools import product
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    StringConstraints,
    create_model,
)

from ripresa.protocol.errors import BadValue
from ripresa.protocol.values import encode, encoding
from ripresa.protocol.values.simple_models import is_simple


class Line(BaseModel):
    n: int = Field(1, gt=0)


class Gift(Line):
    to: str = "é"


HINTS = [
    *(bool, int, float, str, UUID, date, datetime, Line, list[Line], list[float], int | None),
    *(Literal["A", "b"], Literal[1], int | str, dict[str, int], list[list[str]]),
    Annotated[str, StringConstraints(to_lower=True)],
    Annotated[str, Field(exclude=True)],
    Annotated[str, Field(alias="other")],
    Annotated[int, AfterValidator(lambda n: n + 1)],
    Annotated[int, PlainSerializer(lambda n: 0)],
]
VALUES = [
    *(None, True, 1, -1, 10**5000, 1.5, -0.0, float("nan"), "A", " é ", "\ud83d", UUID(int=1)),
    *(date(2030, 1, 1), datetime(2030, 1, 1), datetime(2030, 1, 1, 0, 0, 0, 5, UTC)),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(seconds=90))),
    *(Line(), Gift(), Line.model_construct(n="1"), [], [Line(), Gift()], [Line()], [float("inf")]),
    *((Line(),), [["a"]], {"a": 1}),
]


def outcome(model):
    try:
        return encode(model)
    except BadValue as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    "config",
    [{}, {"str_strip_whitespace": True}, {"extra": "allow"}, {"ser_json_temporal": "seconds"}],
)
def test_it_changes_no_outcome(config, monkeypatch):
    kinds = [create_model("Model", it=(hint, ...), __config__=config) for hint in HINTS]
    models = [kind.model_construct(it=value) for kind, value in product(kinds, VALUES)]
    quick = list(map(outcome, models))
    assert any(map(is_simple, models)) == (config in ({}, {"extra": "allow"}))
    monkeypatch.setattr(encoding, "is_simple", lambda model: False)
    assert quick == list(map(outcome, models))
