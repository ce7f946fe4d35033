import pytest
from support.stateful import StatefulWorld


@pytest.fixture
def world(tmp_path):
    world = StatefulWorld(tmp_path)
    yield world
    world.close()


@pytest.fixture
def rt(world):
    """Not shared, since entities and permits outlive a test's runs."""
    with world.open() as runtime:
        yield runtime
