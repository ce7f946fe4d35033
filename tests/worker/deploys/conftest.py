import pytest
from support.versions import Versions


@pytest.fixture
def versions(world, monkeypatch):
    for module in ("core.run.deadlines", "core.checkpoint.entity"):
        monkeypatch.setattr(f"ripresa.{module}.REOFFER_SECONDS", 0.05)
    return Versions(world)
