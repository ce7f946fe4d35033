"""SIGKILL before each stage of an agent, and again after it but before its result is stored."""

import shutil

import pytest
from support.models import calls, says

from ripresa import Policy


def survive(world, fields):
    """Gives the output, and the stages."""
    world.repo()
    program = world.program("python", f'return ctx.agent(repo="shop", branch="b", {fields})')
    kills = world.kill_at_every_stage(program)
    with world.client() as rt:
        result = rt.get("run").result()
    assert (result["changed"], [result["sha"]]) == (True, world.commits())
    assert world.file("NOTES.md") == b"notes\nmore\n"
    stages = [name.rpartition("#")[2] for _, name in kills[::2]]
    assert [moment for moment, _ in kills] == ["before", "after"] * len(stages)
    return result["output"], stages


def test_a_plain_edit(world):
    assert survive(world, 'file="NOTES.md", append="more"') == (None, ["begin", "edit", "conclude"])


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_command(world):
    world.role("r", command=["sh", "-c", "echo more >>NOTES.md; echo ok"])
    assert survive(world, 'role="r", prompt="p"') == ("ok\n", ["begin", "command", "conclude"])


def test_a_model_in_a_session(world, model):
    world.role("r", tools=["work"])
    edit = ("edit_file", {"path": "NOTES.md", "old": "notes\n", "new": "notes\nmore\n"})
    model.script = lambda r: says("ok") if r.results else calls(edit, ("work", {"name": "a"}))
    output, stages = survive(world, 'role="r", prompt="p", session="s"')
    assert output == "ok"
    others = [each for each in stages if each not in ("think", "ripresa.session")]
    assert others == ["begin", "wait", "pin", "work", "conclude", "finish"]
    # Each was killed once before its result was stored. None of the later kills repeated it.
    assert [len(request.results) for request in model.requests] == [0, 0, 2, 2]
    cut, again = world.effects()
    assert cut.key == again.key


def test_a_review_and_the_integration_that_requires_it(world):
    world.repo(checks=[])
    world.shop.commit("b", {"a": ""})
    where = 'repo="shop", branch="b"'
    program = world.program("python", f"ctx.review({where})\nreturn ctx.integrate({where})")
    with world.client() as rt:
        rt.start(program, id="run", policy=Policy(require_review=True))
    stages = [name.rpartition("#")[2] for _, name in world.kill_at_every_stage(program)[::2]]
    assert stages == [
        *("begin", "conclude", "ripresa.reviews", "finish"),
        *("pin", "judge", "build", "check", "publish"),
        *("build", "end"),  # the second try at publishing finds that the base has moved
    ]
    with world.client() as rt:
        assert rt.get("run").result() == {"sha": world.shop.tip()}
    assert world.shop.merges() == ["Merge b into main"]
