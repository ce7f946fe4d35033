"""Each server starts when a test first asks for it."""

import pytest
from support.backends import serving


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with serving("postgres", tmp_path_factory) as service:
        yield service


# It retries for ever what killed workers have left, which would slow all later tests down.
@pytest.fixture(scope="module")
def restate(tmp_path_factory):
    with serving("restate", tmp_path_factory) as service:
        yield service


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with serving("s3", tmp_path_factory) as service:
        yield service


@pytest.fixture(scope="module", params=["sqlite", "postgres", "restate", "s3"])
def back_end(request):
    """The service of each in turn. SQLite needs none."""
    fixture = {"sqlite": None, "s3": "seaweed"}.get(request.param, request.param)
    return fixture and request.getfixturevalue(fixture)
