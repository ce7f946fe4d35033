"""`ripresa show` counts the tokens of a task that ended without a result or an error."""

from contextlib import closing

import pytest
from support.command_line import Project
from support.models import TOKENS_IN, TOKENS_OUT, calls
from support.runs import until

from ripresa import Policy

TASK = 'ctx.agent(role="r", prompt="Pay.")'


@pytest.mark.parametrize("loses_a_race", [False, True])
def test_an_abandoned_task_shows_what_it_used(world, model, tmp_path, loses_a_race):
    world.app.capability("look")(lambda: "seen")
    world.app.capability("pay")(lambda: "paid")
    world.role("r", tools=["look", "pay"])
    model.script = [calls(("look", {})), calls(("pay", {}))]
    body = f'ctx.race([lambda: {TASK}, lambda: ctx.wait_signal("go")])' if loses_a_race else TASK
    with world.open() as rt:
        run = rt.start(world.program("python", body), policy=Policy(require_approval=["pay"]))
        until(lambda: any(wait.kind == "approval" for wait in run.info().waiting_for))
        run.signal("go") if loses_a_race else run.cancel()
        assert run.wait().status == ("completed" if loses_a_race else "cancelled")
    with closing(Project(tmp_path / "terminal")) as ripresa:
        shown = " ".join(ripresa("show", run.id, "--store", world.store).out.split())
    assert (
        f"r 1 task 2 requests {2 * TOKENS_IN} tokens in {2 * TOKENS_OUT} out price unknown" in shown
    )
