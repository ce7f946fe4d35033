"""Agents, reviews and integrations that an earlier version began go on from where they were."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from formats import dumps
from formats.agent_work import BRANCHES, POLICY, build_app, build_repo, git, position, script
from support.models import TOKENS_IN, TOKENS_OUT, ModelServer

from ripresa import Runtime


@pytest.fixture(scope="module", params=dumps.named("agents"))
def upgraded(request, tmp_path_factory):
    """As on another machine: the repo has a new path, and there is no mirror of it yet."""
    folder, effects = tmp_path_factory.mktemp("agents"), []
    store, repo = (
        dumps.load_sqlite(folder / "state.db", dumps.read(request.param)),
        build_repo(folder),
    )
    with closing(ModelServer()) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        model.script = script(hold=False)
        app = build_app(effects, lambda: asyncio.sleep(0), model.url, repo, check="true")
        with Runtime(app, store, policy=POLICY, grace=0) as rt:
            in_flight = dumps.read_keys(request.param)
            yield SimpleNamespace(
                rt=rt, model=model, repo=repo, effects=effects, in_flight=in_flight
            )


def usage(turns):
    return {"turns": turns, "input_tokens": turns * TOKENS_IN, "output_tokens": turns * TOKENS_OUT}


def turns_asked(upgraded, prompt):
    return [done for task, done in map(position, upgraded.model.requests) if task == prompt]


def tools_called(upgraded, name):
    return [each for each in upgraded.effects if each[1] == name]


def conversations(upgraded, prompt):
    """What the model was told when it was asked to say goodbye, in the sessions with `prompt`."""
    return [
        [text for _, text in request.said if text]
        for request in upgraded.model.requests
        if position(request)[0] == "goodbye" and ("user", prompt) in request.said
    ]


def assert_session_ends(upgraded, prompt, tool_results):
    tasks = upgraded.rt.get(prompt).result()
    assert [task["output"] for task in tasks] == ["hello done", f"{prompt} done", "goodbye done"]
    assert [task["usage"] for task in tasks] == [usage(1), usage(len(tool_results) + 1), usage(1)]
    said = ["hello", "hello done", prompt, *tool_results, f"{prompt} done", "goodbye"]
    assert said in conversations(upgraded, prompt)


def test_an_agent_in_a_tool_call_repeats_only_that_call_under_its_key(upgraded):
    assert_session_ends(upgraded, "tool", ["work gave tool", "hold gave tool"])
    assert tools_called(upgraded, "tool") == upgraded.in_flight != []
    assert turns_asked(upgraded, "tool") == [2]


def test_an_agent_in_a_turn_repeats_only_that_turn(upgraded):
    assert_session_ends(upgraded, "turn", ["work gave turn"])
    assert tools_called(upgraded, "turn") == []
    assert turns_asked(upgraded, "turn") == [1]


def test_a_tool_waits_for_its_approval_and_a_task_for_its_session(upgraded):
    results = ["work gave approval", "pay gave approval"]
    assert tools_called(upgraded, "approval") == []
    for id in ("approval", "shared"):
        upgraded.rt.get(id).approve(by="me")
    assert_session_ends(upgraded, "approval", results)
    assert upgraded.rt.get("shared").result() == ["approval done", "goodbye done"]
    assert ["approval", *results, "approval done", "goodbye"] in conversations(upgraded, "approval")
    assert [tool for tool, _, _ in tools_called(upgraded, "approval")] == ["pay", "pay"]
    assert turns_asked(upgraded, "approval") == [2, 2]


def test_an_agent_commits_the_edits_that_it_had_made(upgraded):
    task = upgraded.rt.get("edit").result()
    assert git(upgraded.repo, "rev-list", "main..edited").split() == [task["sha"]]
    assert git(upgraded.repo, "show", "edited:new.txt") == "written before the upgrade\n"
    assert turns_asked(upgraded, "edit") == [1]


def test_a_review_in_a_turn_gives_its_findings(upgraded):
    review = upgraded.rt.get("review").result()
    assert (review["approved"], [each["message"] for each in review["findings"]]) == (
        True,
        ["fine"],
    )
    assert review["sha"] == git(upgraded.repo, "rev-parse", "first").strip()
    assert tools_called(upgraded, "review") == []


def test_the_lane_keeps_its_order_and_its_approval(upgraded):
    def merges():
        return git(upgraded.repo, "rev-list", "--merges", "--reverse", "main").split()

    landed = [upgraded.rt.get(f"land-{branch}").result()["sha"] for branch in ("first", "second")]
    assert merges() == landed
    waiting = upgraded.rt.get("land-migrate")
    waiting.approve(by="me")
    landed.append(waiting.result()["sha"])
    assert merges() == landed
    files = git(upgraded.repo, "ls-tree", "-r", "--name-only", "main").split()
    assert set(files) == {"README.md", *BRANCHES.values()}
