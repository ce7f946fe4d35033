"""The servers that stores live on."""

from contextlib import contextmanager
from pkgutil import resolve_name

import pytest

SERVICES = {
    "postgres": "services.postgres:Postgres",
    "restate": "services.restate:Restate",
    "s3": "services.seaweed:Seaweed",
}


def require(back_end):
    """The class of its service. The test is skipped if that cannot start."""
    kind = resolve_name(SERVICES[back_end])
    if reason := kind.missing():
        pytest.skip(reason)
    return kind


@contextmanager
def serving(back_end, tmp_path_factory):
    """Meanwhile this process, and those that it starts, can use its stores."""
    service = require(back_end)(tmp_path_factory.mktemp(back_end))
    # Services need not stop in reverse order, so each takes back only its own variables.
    with service, pytest.MonkeyPatch.context() as patches:
        for name, value in service.environment.items():
            patches.setenv(name, value)
        yield service
