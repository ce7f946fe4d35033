"""Forking a run that has used an agent."""

import pytest
from support.models import calls, says

from ripresa import Refused

BODY = """
    answer = ctx.agent(role="r", prompt="p"%s)["output"]
    return [answer, ctx.call("work", {"name": "after"})]"""


@pytest.fixture
def rt(world, model):
    model.script = [calls(("work", {"name": "tool"})), says("done")]
    world.role("r", tools=["work"])
    with world.open() as runtime:
        yield runtime


def test_a_task_is_copied_whole_with_its_tool_calls(rt, world):
    original = rt.start(world.program("python", BODY % ""))
    assert original.result() == original.fork(2).result() == ["done", None]
    assert world.names() == ["tool", "after", "after"]
    with pytest.raises(Refused, match="cannot be forked halfway; fork from step 0"):
        original.fork(1)


def test_a_session_is_not_silently_lost(rt, world):
    original = rt.start(world.program("python", BODY % ', session="s"'))
    original.wait()
    with pytest.raises(Refused, match="began a session, which stays with the original"):
        original.fork(original.info().step_count - 1)
