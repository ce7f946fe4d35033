import pytest
from support.versions import Versions


@pytest.fixture
def versions(world, monkeypatch):
    monkeypatch.setattr("ripresa.core.run.deadlines.REOFFER_SECONDS", 0.05)
    return Versions(world)
