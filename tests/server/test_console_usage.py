"""The console's table of what a run has used of models."""

from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.models import AgentWorld, ModelServer, says
from support.serving import serving

USAGE = {
    "prompt_tokens": 120_000,
    "completion_tokens": 2_000,
    "prompt_tokens_details": {"cached_tokens": 100_000},
}


@pytest.fixture
def served(tmp_path):
    with closing(ModelServer()) as model, closing(AgentWorld(tmp_path, model.url)) as world:
        model.script = lambda _: says("ok", usage=USAGE)
        world.role("coder", price={"input": 3, "output": 15, "cache_read": 0.3})
        world.role("local")
        with serving(tmp_path, world.app) as served:
            yield served


def test_it_grows_by_role_as_the_run_goes_on(console):
    run = console.start(
        "def run(ctx):\n"
        '    ctx.agent(role="coder", prompt="p")\n'
        '    ctx.wait_signal("go")\n'
        '    ctx.agent(role="local", prompt="p")\n'
    )
    page = console.open("runs/r")
    page.get_by_role("tab", name="Usage").click()
    cells = page.locator(".usage td")
    expect(cells).to_have_text(["coder", "1", "1", "120,000100,000 cached", "2,000", "$0.1200"])
    run.signal("go")
    expect(cells.filter(has_text="price unknown")).to_have_count(2)
    expect(page.locator(".usage tr").last).to_contain_text("All roles22240,000")
