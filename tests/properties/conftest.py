import pytest

from ripresa import App, CapabilityError


@pytest.fixture
def calls():
    """The name and value of each call that the app has served."""
    return []


@pytest.fixture
def ripresa_app(calls):
    """Answers as the reference contexts do. Python's names the argument `value`, and Node's `v`."""
    app = App()

    @app.capability
    def echo(value=None, v=None):
        calls.append(["echo", value or v])
        return value or v

    @app.capability
    def fail(value=None, v=None):
        calls.append(["fail", value or v])
        raise CapabilityError("it broke", type="Declined" if value else "Boom")

    return app
