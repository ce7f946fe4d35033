import pytest
from support.serving import serving, shop

EXPOSED = {"capabilities": ["echo", "speak", "story"], "entities": ["Counter"], "signals": ["*"]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), shop(), expose=EXPOSED) as served:
        yield served


@pytest.fixture(scope="module")
def api(served):
    return served.client()
