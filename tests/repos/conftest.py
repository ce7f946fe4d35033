import pytest
from support.repos import RepoWorld

from ripresa.repos.github_settings import GitHubSettings


@pytest.fixture
def world(tmp_path):
    world = RepoWorld(tmp_path)
    world.shop.create()
    yield world
    world.close()


@pytest.fixture
def shop(world):
    return world.shop


@pytest.fixture
def rt(world):
    with world.open() as runtime:
        yield runtime


@pytest.fixture
def integrate(world):
    """A program that lands the branch in its params."""
    return world.program("python", 'return ctx.integrate(repo="shop", branch=ctx.params["branch"])')


@pytest.fixture
def hub(world, monkeypatch):
    """GitHub on loopback, where the world's repo now lands by pull request."""
    from support.github import TOKEN, TOKEN_ENV, GitHubServer

    monkeypatch.setenv(TOKEN_ENV, TOKEN)
    server = GitHubServer(world.shop)
    world.configure(land="pull_request", github=GitHubSettings(**server.settings))
    yield server
    server.close()
