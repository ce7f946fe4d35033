from datetime import timedelta

import pytest

from ripresa import Refused
from ripresa.protocol import values
from ripresa.protocol.durations import epoch_seconds, seconds


@pytest.mark.parametrize(
    ("duration", "expected"), [(0, 0), ("250ms", 0.25), ("1h30m", 5400), ("1.5 d", 129_600)]
)
def test_durations(duration, expected):
    assert seconds(duration) == expected


@pytest.mark.parametrize(
    "duration",
    [-1, float("nan"), 1e99, "", "90", "-1s", "1y", None, "P1Y", "-PT1S", timedelta(days=-1)],
)
def test_what_is_no_duration_is_refused(duration):
    with pytest.raises(Refused, match="duration"):
        seconds(duration)


@pytest.mark.parametrize("length", [timedelta(0), timedelta(milliseconds=20), timedelta(400, 5, 7)])
def test_a_timedelta_is_a_duration_and_so_is_its_json_form(length):
    form = values.decode(values.encode(length))
    assert seconds(length) == seconds(form) == length.total_seconds()


def test_a_moment_keeps_its_offset():
    assert epoch_seconds("1970-01-01T02:00+01:00") == epoch_seconds("1970-01-01T01:00Z") == 3600


@pytest.mark.parametrize(
    ("moment", "why"), [("2030-01-31T09:00", "zone"), (1.9e12, "milliseconds"), ("noon", "not a")]
)
def test_an_unclear_moment_is_refused(moment, why):
    with pytest.raises(Refused, match=why):
        epoch_seconds(moment)
