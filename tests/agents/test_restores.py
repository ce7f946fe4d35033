"""An agent is a machine whose tool calls are steps of its caller, which a restore may halt."""

import threading

from support.models import calls, says
from support.runs import until

import ripresa


def test_a_restored_agent_does_not_repeat_an_at_most_once_tool(world, model):
    world.role("r", tools=["work.once"])
    backed_up, file = threading.Event(), world.folder / "backup"
    ship = calls(("work_once", {"name": "shipped"}), gate=backed_up)
    model.script = lambda request: says("done") if request.results else ship
    with world.open() as rt:
        run = rt.start(world.program("python", 'ctx.agent(role="r", prompt="ship")'), id="run")
        until(lambda: model.requests)
        rt.backup(file)
        backed_up.set()
        run.result()

    world.store = world.folder / "restored.db"
    ripresa.restore(file, world.store)
    with world.open() as rt:
        run = rt.get("run")
        assert (run.wait().error.type, world.names()) == ("Restored", ["shipped"])
        run.retry()
        run.result()
    assert world.names() == ["shipped", "shipped"]
