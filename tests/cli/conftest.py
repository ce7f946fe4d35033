import pytest
from support.command_line import Project


@pytest.fixture
def ripresa(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def with_app(ripresa):
    ripresa.write("ripresa.toml", 'app = "app.py"')
