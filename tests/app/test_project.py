"""A project that has only a ripresa.toml, through the command line, with real git and clients."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.command_line import Project
from support.models import ModelServer, calls, says

SERVER = Path(__file__).parents[1] / "support/mcp_shop.py"
WHERE = "repo='shop', branch='work'"


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
def ripresa(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "shop").mkdir()
    project = Project(tmp_path / "shop")
    project.write("ripresa.toml", '[repos.shop]\npath = "."\nchecks = []')
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *words], cwd=project.folder, check=True)
    yield project
    project.close()


def test_the_findings_of_a_commit_are_listed_later(ripresa):
    conflict = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"
    flow = ripresa.program(
        f"ctx.agent({WHERE}, file='notes', content={conflict!r})", f"return ctx.review({WHERE})"
    )
    review = ripresa("run", flow, "--id", "r").json
    for commit in (review["sha"], review["sha"][:7], "work"):
        (listed,) = ripresa("findings", "shop", commit, "--json").json["reviews"]
        assert listed["findings"] == review["findings"] and listed["run_id"] == "r"
    shown = ripresa("findings", "shop", "work").out
    assert "not approved" in shown and "error: notes:1: " in shown
    for words, message in [
        (["shop", "main"], "main has no review"),
        (["shop", "absent"], "no branch absent"),
        (["other", "work"], "there is no repo 'other'"),
    ]:
        refused = ripresa("findings", *words)
        assert refused.code == 2 and message in refused.err


@pytest.mark.parametrize("file", ["ripresa.toml", "app.py", ".ripresa/ripresa.db"])
def test_an_agent_cannot_change_the_hosts_own_files(ripresa, file):
    flow = ripresa.program(f"ctx.agent({WHERE}, file={file!r}, append='#')")
    error = ripresa("run", flow, "--json", "--app", "app.py").json["error"]
    assert error["type"] == "PathRefused" and "Ripresa's own" in error["message"]


def test_a_role_uses_an_mcp_tool_and_show_has_its_usage(ripresa, model):
    ripresa.write(
        "ripresa.toml",
        f"""
        [roles.clerk]
        model = "openai-chat:scripted"
        base_url = "{model.url}"
        api_key_env = "MODEL_KEY"
        tools = ["shop.add"]

        [mcp.shop]
        command = {json.dumps([sys.executable, str(SERVER)])}
        """,
    )

    def reply(request):
        return says(*request.results) if request.results else calls((*request.tools, {"a": 41}))

    model.script = reply
    flow = ripresa.program("return ctx.agent(role='clerk', prompt='add')['output']")
    done = ripresa("run", flow, "--id", "r", env={"MODEL_KEY": "not-a-real-key"})
    assert done.code == 0, done.err
    assert json.loads(done.json) == {"sum": 42}
    (tool,) = model.requests[0].tools.values()
    assert tool["description"] == "Add two numbers." and "a" in tool["parameters"]["required"]
    assert "clerk  1 task  2 requests  20 tokens in  10 out" in ripresa("show", "r").out
