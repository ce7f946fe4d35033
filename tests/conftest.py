import ast
import signal
from contextlib import nullcontext
from functools import wraps

import pytest
from support.backends import SERVICES, serving
from support.runs import World

_parse = ast.parse


@wraps(_parse)
def _parse_despite_other_threads(*args, **kwargs):
    """Some releases of CPython fail a parse if a collection lets another thread parse meanwhile.

    pytest parses each module of Ripresa that it imports, and workers import some in their threads.
    """
    while True:
        try:
            return _parse(*args, **kwargs)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise


ast.parse = _parse_despite_other_threads
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--store", choices=SERVICES, help="run the tests of the runtime on this back end"
    )


@pytest.fixture(scope="session", autouse=True)
def _chosen_store(pytestconfig, tmp_path_factory):
    back_end = pytestconfig.getoption("store")
    with serving(back_end, tmp_path_factory) if back_end else nullcontext() as World.service:
        yield


@pytest.fixture(params=["python", "javascript"])
def language(request):
    return request.param


@pytest.fixture(params=["blocking", "async"])
def style(request):
    return request.param


@pytest.fixture(scope="module")
def _common(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("common"))
    with world.open() as runtime:
        yield world, runtime


@pytest.fixture
def rt(_common):
    """An open blocking runtime with default settings. A module's tests share it, for speed."""
    world, runtime = _common
    capabilities = dict(world.app.handlers)
    world.reset()
    yield runtime
    for info in runtime.list(status=("pending", "running", "waiting", "halted")):
        runtime.get(info.id).cancel(force=True)
    for name in world.app.handlers.keys() - capabilities.keys():
        del world.app.handlers[name]


@pytest.fixture
def world(request, tmp_path):
    """That of `rt` if the test uses it; otherwise a new one."""
    if "rt" in request.fixturenames:
        yield request.getfixturevalue("_common")[0]
    else:
        world = World(tmp_path)
        yield world
        world.close()
