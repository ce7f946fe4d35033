import pytest
from support.javascript_guest import Run, in_style


@pytest.fixture(params=["blocking", "async"])
def start(request):
    """Starts a run, once in each style. The body of `run` begins on line 1."""

    def start(body, *args, **options):
        text = f"async function run(ctx) {{ {body}\n}}"
        return Run(in_style(request.param, text), *args, **options)

    return start
