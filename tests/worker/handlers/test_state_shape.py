"""The state of an entity or a machine is stored as it is, or refused."""

import datetime
import math
from typing import Any

import pytest

from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits
from ripresa.worker.handlers.shapes import StateShape


@pytest.mark.parametrize("beside", [int, datetime.date])
@pytest.mark.parametrize(
    ("hint", "value"),
    [(float, math.nan), (Any, math.nan), (list, [math.inf]), (dict[str, Any], {"a": -math.inf})],
    ids=str,
)
def test_a_number_that_json_lacks_is_refused_and_not_stored_as_null(hint, value, beside):
    kind = type("Gauge", (), {"__annotations__": {"level": hint, "other": beside}, "other": None})
    gauge = kind()
    gauge.level = value
    with pytest.raises(Refused, match="the state of Gauge"):
        StateShape("Gauge", kind).dump(gauge, ["level"], Limits())
