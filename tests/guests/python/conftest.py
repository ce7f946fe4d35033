import pytest
from support.python_guest import Run, engine


@pytest.fixture(params=["blocking", "async"])
def start(request):
    """Starts a program written in the async style, and again without `async` and `await`."""

    def start(text, **limits):
        if request.param == "blocking":
            text = text.replace("async ", "").replace("await ", "")
        return Run(engine(text, **limits))

    return start
