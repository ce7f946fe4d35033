"""Plain edits, and what every `ctx.agent` must be given."""

from pathlib import Path

import pytest
from support.runs import failure

from ripresa import App, Policy, Refused

WHERE = {"repo": "shop", "branch": "b"}
AGENT = "return ctx.agent(ctx.params)"


def test_each_edit_is_one_commit_on_a_branch_made_from_the_base(world, language):
    base = world.repo()
    program = world.program(language, AGENT)
    with world.open() as rt:
        first = rt.run(program, {**WHERE, "file": "NOTES.md", "append": "a line"})
        second = rt.run(program, {**WHERE, "file": "new/é.txt", "content": "a\tb\r\nc"})
        same = rt.run(program, {**WHERE, "file": "new/é.txt", "content": "a\tb\r\nc"})
    assert first == {"output": None, "sha": world.commits()[1], "changed": True}
    assert same == {**second, "changed": False}
    assert world.commits() == [second["sha"], first["sha"]]
    assert world.file("NOTES.md") == b"notes\na line\n"
    assert world.file("new/é.txt") == b"a\tb\r\nc"
    assert world.shop.tip("main") == base


def test_an_append_is_whole_lines_that_end_as_the_files_own_do(world):
    cases = {
        "open": (b"a", b"a\nx\ny\n"),
        "crlf": (b"\xef\xbb\xbfa\r\nb", b"\xef\xbb\xbfa\r\nb\r\nx\r\ny\r\n"),
        "latin": (b"\xe9\n", b"\xe9\nx\ny\n"),
        "absent": (None, b"x\ny\n"),
    }
    world.repo({name: before for name, (before, _) in cases.items() if before})
    program = world.program("python", AGENT)
    with world.open() as rt:
        for name, (_, after) in cases.items():
            rt.run(program, {**WHERE, "file": name, "append": "x\ny"})
            assert world.file(name) == after


def test_concurrent_edits_of_one_branch_all_land(world):
    world.repo()
    body = """
        def add(line):
            return ctx.agent(repo="shop", branch="b", file="NOTES.md", append=line)
        ctx.map(["1", "2", "3", "4"], add)
    """
    with world.open() as rt:
        rt.run(world.program("python", body))
    assert sorted(world.file("NOTES.md").split()) == [b"1", b"2", b"3", b"4", b"notes"]
    assert len(world.commits()) == 4


def test_an_edit_is_refused_where_no_agent_may_write(world):
    base = world.repo({"link": Path("NOTES.md"), "docs/a": "a"})
    theirs = world.shop.commit("theirs", {"x": "x"})
    world.role("writer", paths=["docs/**"])
    program = world.program("python", AGENT)
    paths = ["../out", "/abs", ".git/config", "link", "link/x", "docs", ".github/ci.yml"]
    with world.open(policy=Policy(deny_paths=[".github/**"])) as rt:

        def refusal(**fields):
            return failure(rt, program, {**WHERE, "file": "f", "append": "x", **fields}).type

        assert {refusal(file=path) for path in paths} == {"PathRefused"}
        assert refusal(role="writer") == "PathRefused"
        assert {refusal(branch=name) for name in ("main", "theirs", "--force")} == {"BranchRefused"}
    assert [world.shop.tip(name) for name in ("main", "theirs", "b")] == [base, theirs, ""]


def test_missing_and_contradictory_fields_are_named(world):
    world.repo()
    world.role("model")
    world.app.role("bare")
    edit = {**WHERE, "file": "f", "append": "x"}
    problems = [
        ({}, "give a `role` and a `prompt`"),
        ({"prompt": "p"}, "needs a `role`"),
        ({"role": "model", "prompt": " "}, "is empty"),
        ({"role": "nobody", "prompt": "p"}, "no role 'nobody'"),
        ({"role": "bare", "prompt": "p"}, "no `model` or `command`"),
        ({"role": "model", "prompt": "p", "repo": "shop"}, "go together"),
        ({**edit, "prompt": "p"}, "not both"),
        ({**edit, "content": ""}, "either `append` or `content`"),
        ({**edit, "session": "s"}, "takes no `session`"),
        ({**edit, "repo": "other"}, "no repo 'other'"),
        ({**WHERE, "append": "x"}, "need a `file`"),
        ({"file": "f", "content": "x"}, "needs a `repo`"),
    ]
    program = world.program("python", AGENT)
    with world.open() as rt:
        for fields, problem in problems:
            assert problem in failure(rt, program, fields).message


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"model": "a:b", "command": ["c"]}, "not both"),
        ({"model": "name"}, "provider:model-name"),
        ({"command": []}, "is empty"),
        ({"command": ["c"], "tools": ["t"]}, "`tools` is for a role that has a `model`"),
        ({"model": "a:b", "network": True}, "`network` is for a role that has a `command`"),
        ({"model": "a:b", "output": {"type": "string"}}, '"object"'),
        ({"model": "a:b", "api_key_env": "sk-secret"}, "not its value"),
        ({"command": ["c"], "env": ["KEY=sk-secret"]}, "without their values"),
        ({"model": "a:b", "timeout": "soon"}, "timeout"),
    ],
)
def test_a_contradictory_role_is_refused(settings, problem):
    with pytest.raises(Refused, match=problem) as raised:
        App().role("r", **settings)
    assert "sk-secret" not in str(raised.value)


def test_a_change_is_made_checked_reviewed_and_landed_with_no_model(world):
    world.repo(checks=["grep -q 'a line' NOTES.md"])
    program = world.folder / "change.js"
    program.write_text("""
function run(ctx) {
  const where = { repo: ctx.params.repo, branch: ctx.params.branch };
  const change = ctx.agent({ ...where, file: "NOTES.md", append: "a line" });
  const [check, review] = ctx.parallel([() => ctx.check(where), () => ctx.review(where)]);
  if (!review.approved) ctx.wait_approval({ reason: "review found problems" });
  return ctx.integrate(where);
}
""")
    with world.open() as rt:
        assert rt.run(program, WHERE) == {"sha": world.shop.tip("main")}
    assert world.file("NOTES.md", "main") == b"notes\na line\n"
