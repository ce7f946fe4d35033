import pytest
from support.repos import RepoWorld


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
