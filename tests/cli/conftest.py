import pytest
from support.command_line import Project


@pytest.fixture
def ripresa(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()
