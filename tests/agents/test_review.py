"""`ctx.review`."""

import asyncio

import pytest
from support.models import calls, fails, says
from support.repos import POINTER
from support.runs import failure

from ripresa import Policy
from ripresa.agents.review import MAX_DIFF_CHARS
from ripresa.repos.findings import reviews_of

WHERE = {"repo": "shop", "branch": "b"}


@pytest.fixture
def review(world):
    world.repo()
    world.role("r", instructions="Be strict.")
    return world.program("python", "return ctx.review(ctx.params)")


def attached(world, sha):
    async def read():
        async with world.open() as rt:
            return await reviews_of(rt.worker.store, "shop", sha)

    return [vars(finding) for each in asyncio.run(read()) for finding in each.findings]


def test_the_built_in_rules_need_no_model(world, model, review):
    with world.open(policy=Policy(deny_paths=["*.pem"])) as rt:
        clean = world.shop.commit("b", {"a": "a\n"})
        assert rt.run(review, WHERE) == {"approved": True, "sha": clean, "findings": []}
        sha = world.shop.commit("b", {"a": "a\n<<<<<<< ours\n", "key.pem": "k"})
        result = rt.run(review, WHERE)
    assert (result["approved"], result["sha"]) == (False, sha)
    assert {(each["file"], each["line"]) for each in result["findings"]} == {
        ("a", 2),
        ("key.pem", None),
    }
    assert (attached(world, clean), attached(world, sha)) == ([], result["findings"])
    assert model.requests == []


@pytest.mark.parametrize(("severity", "approved"), [("warning", True), ("error", False)])
def test_a_model_adds_its_findings(world, model, review, severity, approved):
    sha = world.shop.commit("b", {"a.py": "x = 1 / 0\n"})
    finding = {"severity": severity, "file": "a.py", "line": 1, "message": "divides by zero"}
    model.script = [
        calls(("read_file", {"path": "a.py"}), ("write_file", {"path": "a.py", "content": ""})),
        calls(("final_result", {"findings": [{**finding, "severity": "dire"}]})),
        calls(("final_result", {"findings": [finding]})),
    ]
    with world.open() as rt:
        result = rt.run(review, {**WHERE, "role": "r"})
    assert (result["approved"], result["findings"], result["usage"]["turns"]) == (
        approved,
        [finding],
        3,
    )
    assert attached(world, sha) == [finding]
    (_, instructions), (_, diff) = model.requests[0].said
    assert instructions.startswith("Be strict.")
    assert "+x = 1 / 0" in diff
    read, write, misfit = model.requests[2].results
    assert read == "x = 1 / 0\n"
    assert "Unknown tool" in write
    assert "'dire' is not one of" in misfit


def test_a_reviewer_is_told_the_task(world, model, review):
    world.shop.commit("b", {"a.py": "x = {}\n"})
    task = "Round {price} to cents, as the café does."
    model.script = lambda _: calls(("final_result", {"findings": []}))
    with world.open() as rt:
        for given in ({"task": task}, {}):
            assert rt.run(review, {**WHERE, "role": "r", **given})["approved"]
    told, plain = (request.said[-1][1] for request in model.requests)
    assert f"<task>\n{task}\n</task>" in told
    assert told.endswith(plain)
    assert plain.startswith("diff")


def test_a_review_is_of_the_commit_that_it_began_with(world, model, review):
    first = world.shop.commit("b", {"a": "first"})

    def script(request):
        if request.results:
            return calls(("final_result", {"findings": []}))
        world.shop.commit("b", {"a": "second"})
        return calls(("read_file", {"path": "a"}))

    model.script = script
    with world.open() as rt:
        assert rt.run(review, {**WHERE, "role": "r"})["sha"] == first != world.shop.tip("b")
    assert model.requests[1].results == ["first"]


def test_what_a_model_has_not_read_is_not_approved(world, model, review):
    world.shop.commit("b", {"a": "a"})
    model.script = [fails(400)]
    with world.open() as rt:
        assert failure(rt, review, {**WHERE, "role": "r"}).type == "ModelError"
        world.shop.commit("b", {"a": "a" * MAX_DIFF_CHARS})
        assert rt.run(review, {**WHERE, "role": "r"})["approved"] is False
    assert len(model.requests) == 1


def test_it_needs_a_branch_and_a_role_that_can_review(world, review):
    world.app.role("editor")
    with world.open() as rt:
        assert failure(rt, review, WHERE).type == "UnknownBranch"
        assert "no `model`" in failure(rt, review, {**WHERE, "role": "editor"}).message


def test_a_model_sees_a_change_to_source_that_was_already_binary(world, model, review):
    world.shop.commit("main", {"a.js": "// \0\nsafe()\n", ".gitattributes": "*.py -diff\n"})
    world.shop.commit("b", {"a.js": "// \0\nunsafe()\n", "b.py": "hidden()\n"})
    model.script = [calls(("final_result", {"findings": []}))]
    with world.open() as rt:
        assert rt.run(review, {**WHERE, "role": "r"})["approved"]
    _, diff = model.requests[0].said[-1]
    assert "+unsafe()" in diff and "+hidden()" in diff


def test_a_review_with_no_verdict_approves_nothing(world, model, review):
    world.role("talker", max_turns=3)
    sha = world.shop.commit("b", {"a": "a"})
    model.script = [says("Looks good."), calls(("final_result", "")), says("Approved.")]
    with world.open() as rt:
        assert failure(rt, review, {**WHERE, "role": "talker"}).type == "AgentBudgetExceeded"
        assert not rt.entities("ripresa.reviews") and sha == world.shop.tip("b")


@pytest.mark.parametrize("content", ["text".encode("utf-16"), POINTER])
def test_a_line_is_not_appended_to_what_it_would_corrupt(world, content):
    world.repo({"a": content})
    program = world.program("python", "ctx.agent(ctx.params)")
    with world.open() as rt:
        assert failure(rt, program, {**WHERE, "file": "a", "append": "x"}).type == "PathRefused"


def test_a_model_is_told_of_a_line_that_is_too_long_to_read(world, model, review):
    world.shop.commit("b", {"a": "x" * 150_000})
    model.script = [calls(("read_file", {"path": "a"})), calls(("final_result", {"findings": []}))]
    with world.open() as rt:
        rt.run(review, {**WHERE, "role": "r"})
    assert "the rest of this line is left out" in model.requests[1].results[0]
