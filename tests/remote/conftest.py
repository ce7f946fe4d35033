import pytest
from support.command_line import Project
from support.serving import EVERYTHING, serving, shop


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path, shop(), expose=EVERYTHING) as served:
        yield served


@pytest.fixture
def ripresa(tmp_path):
    project = Project(tmp_path / "client")
    yield project
    project.close()


@pytest.fixture
def remote(ripresa, served):
    """The command line, through the server."""

    def call(*arguments, token=served.token, **env):
        return ripresa("--server", served.url, *arguments, env={"RIPRESA_TOKEN": token, **env})

    return call
