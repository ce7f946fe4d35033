import pytest
from support.python_guest import Run, engine, guests


@pytest.fixture(params=["blocking", "async"])
def start(request):
    """Starts a program written in the async style, and again without `async` and `await`."""

    def start(text, **limits):
        if request.param == "blocking":
            text = text.replace("async ", "").replace("await ", "")
        return Run(engine(text, **limits))

    return start


@pytest.fixture(scope="module")
def guest():
    """Some guards change the whole interpreter, so only a real guest process has them."""
    with guests() as new_guest:
        yield new_guest
