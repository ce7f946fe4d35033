"""A model at work in a repo."""

import threading
from pathlib import Path

import pytest
from support.models import calls, says
from support.runs import failure, until

from ripresa import Policy

TASK = 'return ctx.agent(role="r", prompt="Tidy up.\\nThanks.", repo="shop", branch="b")'


@pytest.fixture
def work(world, model):
    """Have the model make these calls. Gives the result, and what the model was told."""

    def work(*tool_calls, **settings):
        model.script = [calls(*tool_calls), says("done")]
        with world.open(**settings) as rt:
            return rt.run(world.program("python", TASK)), model.requests[-1].results

    return work


def test_its_edits_are_seen_by_its_reads_and_become_one_commit(world, work):
    world.repo({"src/a.py": "x = 1\ny = 2\n", "src/old.py": "x = 0\n", "src/z.py": "x = 9\n"})
    world.role("r")
    result, told = work(
        ("edit_file", {"path": "src/a.py", "old": "x = 1", "new": "x = 3"}),
        ("write_file", {"path": "src/b.py", "content": "x = 'é'\n"}),
        ("write_file", {"path": "scrap", "content": ""}),
        ("delete_file", {"path": "scrap"}),
        ("delete_file", {"path": "src/old.py"}),
        ("list_files", {"folder": "src/"}),
        ("read_file", {"path": "src/a.py"}),
        ("search_files", {"text": "x ="}),
    )
    assert told[5:] == [
        "src/a.py\nsrc/b.py\nsrc/z.py",
        "x = 3\ny = 2\n",
        "src/a.py:1:x = 3\nsrc/b.py:1:x = 'é'\nsrc/z.py:1:x = 9",
    ]
    assert (result["output"], result["changed"], [result["sha"]]) == ("done", True, world.commits())
    assert world.changes() == ["M\tsrc/a.py", "A\tsrc/b.py", "D\tsrc/old.py"]
    assert world.shop.git("log", "-1", "--format=%s", "b") == "Tidy up."


def test_a_file_keeps_its_line_ends_and_its_bom(world, work):
    windows = "\ufeffone\r\ntwo\r\n"
    world.repo({"a": windows, "b": windows})
    world.role("r")
    _, told = work(
        ("read_file", {"path": "a"}),
        ("edit_file", {"path": "a", "old": "one\ntwo", "new": "1\n2"}),
        ("write_file", {"path": "b", "content": "1\n2\n"}),
    )
    assert told[0] == "one\ntwo\n"
    assert world.file("a") == world.file("b") == "\ufeff1\r\n2\r\n".encode()


def test_a_long_file_is_read_in_parts(world, work):
    lines = [f"{number:099}" for number in range(1500)]
    world.repo({"long": "\n".join(lines)})
    world.role("r")
    reads = [("read_file", {"path": "long", "first_line": line}) for line in (1, 1000)]
    _, (first, second) = work(*reads)
    *start, advice = first.split("\n")
    assert advice.endswith("first_line 1000]")
    assert start + second.split("\n") == lines


def test_what_it_may_not_do_is_answered_and_changes_nothing(world, work):
    base = world.repo({"src/link": Path("../NOTES.md"), "src/a": "aa", "src/bin": b"\xff\0"})
    world.role("r", paths=["src/**"])
    refused = {
        "../out": "`..`",
        "src/.git/hooks/x": "git's own",
        "NOTES.md": "outside the role's paths",
        "src/keys.pem": "deny_paths",
        "src/link": "symlink",
        "src/link/x": "in its way",
    }
    result, told = work(
        *[("write_file", {"path": path, "content": "x"}) for path in refused],
        ("read_file", {"path": "/etc/hostname"}),
        ("read_file", {"path": "src/bin"}),
        ("delete_file", {"path": "src/none"}),
        ("edit_file", {"path": "src/a", "old": "a", "new": "b"}),
        policy=Policy(deny_paths=["*.pem"]),
    )
    reasons = [*refused.values(), "absolute", "not UTF-8", "no file", "occurs 2 times"]
    for reason, text in zip(reasons, told, strict=True):
        assert reason in text
    assert (result["changed"], result["sha"]) == (False, base)


def test_edits_are_judged_again_when_they_are_published(world, model):
    world.repo()
    world.role("r", tools=["work"])
    write = ("write_file", {"path": "a.pem", "content": "x"})
    model.script = [calls(write, ("work", {"name": "a"})), says("done")]
    with world.open(policy=Policy(require_approval=["work"])) as rt:
        rt.start(world.program("python", TASK), id="run").drive()
    with world.open(policy=Policy(deny_paths=["*.pem"])) as rt:
        rt.get("run").approve()
        error = rt.get("run").wait().error
    assert (error.type, error.data["files"]) == ("PathRefused", ["a.pem"])
    assert error.data["usage"]["turns"] == 2
    assert not world.shop.tip("b")


def overtaken(world, model, rt, files, start=None):
    """A run whose model writes `a`, while a person commits these files to its branch."""
    gate = threading.Event()
    model.script = [calls(("write_file", {"path": "a", "content": "x"})), says("done", gate=gate)]
    run = rt.start(world.program("python", TASK))
    until(lambda: len(model.requests) == 2)
    theirs = world.shop.commit("b", files, start)
    gate.set()
    return run, theirs


def test_its_work_goes_on_top_of_a_commit_to_other_files(world, model):
    world.repo(writable_branches=["b"])
    world.role("r")
    with world.open() as rt:
        run, theirs = overtaken(world, model, rt, {"c": "c"})
        assert [run.result()["sha"], theirs] == world.commits()
    assert world.changes() == ["A\ta", "A\tc"]


def test_a_commit_to_the_same_file_is_kept_and_a_retry_works_once_it_is_undone(world, model):
    world.repo(writable_branches=["b"])
    world.role("r")
    with world.open() as rt:
        run, theirs = overtaken(world, model, rt, {"a": "theirs"})
        error = run.wait().error
        assert (error.type, error.data["files"]) == ("BranchMoved", ["a"])
        assert world.shop.tip("b") == theirs
        world.shop.commit("b", {"a": None})
        run.retry()
        assert run.result()["changed"]
    assert world.file("a") == b"x" and len(model.requests) == 2


def test_its_work_is_not_put_on_a_branch_that_was_rewritten(world, model):
    world.repo(writable_branches=["b"])
    world.role("r")
    world.shop.commit("b", {"earlier": ""})
    with world.open() as rt:
        run, theirs = overtaken(world, model, rt, {"c": "c"}, start="main")
        assert "was rewritten" in run.wait().error.message
    assert world.shop.tip("b") == theirs


def test_it_can_resolve_a_conflict_with_the_base(world, model, work):
    world.repo()
    world.role("r")
    work(("write_file", {"path": "NOTES.md", "content": "ours\n"}))
    base = world.shop.commit("main", {"NOTES.md": "theirs\n"})
    model.script = [says("I did nothing")]
    with world.open() as rt:
        assert failure(rt, world.program("python", TASK)).type == "MergeConflict"
    write = ("write_file", {"path": "NOTES.md", "content": "both\n"})
    _, told = work(("read_file", {"path": "NOTES.md"}), write)
    assert "conflicts in: NOTES.md" in model.requests[-1].said[1][1]
    assert "<<<<<<<" in told[0]
    assert world.shop.git("merge-base", "main", "b") == base
    assert world.file("NOTES.md") == b"both\n"


def test_an_edit_that_fits_two_overlapping_places_is_refused(world, model):
    world.repo({"a": "x\nx\nx\n"})
    world.role("r")
    model.script = [calls(("edit_file", {"path": "a", "old": "x\nx\n", "new": "y"})), says("ok")]
    program = world.program("python", "return ctx.agent(ctx.params)")
    with world.open() as rt:
        result = rt.run(program, {"role": "r", "prompt": "p", "repo": "shop", "branch": "b"})
    assert not result["changed"] and "more than once" in model.requests[1].results[0]
