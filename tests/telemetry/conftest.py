import os

import pytest
from support.collector import Collector
from support.command_line import Project


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("ripresa.toml", 'app = "app.py"')
    yield project
    project.close()


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()
