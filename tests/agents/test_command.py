"""The executor that runs a program."""

import shutil
import sys
from types import SimpleNamespace

import pytest
from support.runs import failure, until

from ripresa import Limits, NotFound, Policy, RunError
from ripresa.repos import commands
from ripresa.repos.output import Capture

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

TASK = {"role": "r", "prompt": "--help; $(it)", "repo": "shop", "branch": "b"}
KEY = "sk-not-a-real-key"


@pytest.fixture
def program(world):
    world.repo({"old": "old", ".gitignore": "built/\n"})
    return world.program("python", "return ctx.agent(ctx.params)")


def shell(world, script, name="r", **settings):
    world.role(name, command=["sh", "-c", script], **settings)


def test_what_it_leaves_in_the_checkout_is_one_commit(world, program):
    script = r"cat >task; printf '\377' >run; chmod +x run; rm old; mkdir built; :>built/x; echo ok"
    shell(world, script, instructions="Be brief.")
    with world.open() as rt:
        result = rt.run(program, TASK)
    assert result == {"output": "ok\n", "sha": world.shop.tip("b"), "changed": True}
    assert world.changes() == ["D\told", "A\trun", "A\ttask"]
    assert world.file("task") == b"Be brief.\n\n--help; $(it)"
    assert world.file("run") == b"\xff"
    assert world.shop.git("ls-tree", "b", "run").startswith("100755")


def test_it_need_not_change_anything_or_have_a_repo(world, program):
    shell(world, "ls")
    with world.open() as rt:
        assert rt.run(program, TASK)["changed"] is False
        alone = rt.run(program, {"role": "r", "prompt": "p"})
    assert alone == {"output": "", "sha": None, "changed": False}
    assert world.commits() == []


@pytest.mark.parametrize("script", ["echo >a.pem", "rm NOTES.md", "ln -s /etc/hostname link"])
def test_one_refused_path_stops_the_whole_change(world, program, script):
    shell(world, f"echo >fine; {script}", paths=["fine", "a.pem", "link"])
    with world.open(policy=Policy(deny_paths=["*.pem"])) as rt:
        assert failure(rt, program, TASK).type == "PathRefused"
    assert not world.shop.tip("b")


def test_it_gets_variables_and_the_network_only_by_grant(world, model, program, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    probe = f"""
import os, socket
reached = socket.socket().connect_ex(("127.0.0.1", {model.server_port})) == 0
print(os.environ.get("MY_KEY"), reached, os.path.exists({str(world.store)!r}))
"""
    world.role("r", command=[sys.executable, "-c", probe])
    world.role("trusted", command=[sys.executable, "-c", probe], env=["MY_KEY"], network=True)
    with world.open() as rt:
        assert rt.run(program, TASK)["output"] == "None False False\n"
        granted = rt.run(program, {**TASK, "role": "trusted"})
    assert granted["output"] == "[secret] True False\n"


@pytest.mark.parametrize(
    ("script", "holder"), [("echo $MY_KEY >log", "'log'"), (":>$MY_KEY", "'[secret]'")]
)
def test_a_file_that_holds_its_key_is_neither_committed_nor_stored(
    world, program, monkeypatch, script, holder
):
    monkeypatch.setenv("MY_KEY", KEY)
    shell(world, script, env=["MY_KEY"])
    with world.open() as rt:
        assert f"{holder} holds the value of MY_KEY" in failure(rt, program, TASK).message
    assert not world.shop.tip("b")
    assert KEY.encode() not in world.stored_bytes()


@pytest.mark.parametrize(
    ("script", "settings", "problem"),
    [
        ("echo no luck >&2; exit 3", {}, "exited with 3: no luck"),
        ("sleep 60", {"timeout": 0.2}, "passed its timeout"),
        ("d=$(printf %0250d 0); mkdir -p $(yes $d | head -20 | tr '\\n' /)", {}, "cannot be read"),
        ("true", {"env": ["NOT_SET"]}, "needs the variable NOT_SET"),
        ("head -c 60000 /dev/zero >big", {}, "value_bytes"),
    ],
)
def test_a_command_that_fails_commits_nothing(world, program, script, settings, problem):
    shell(world, f"echo >half; {script}", **settings)
    with world.open(limits=Limits(value_bytes=100_000)) as rt:
        assert problem in failure(rt, program, TASK).message
    assert not world.shop.tip("b")


def test_with_no_sandbox_it_is_refused_unless_the_role_opts_out(world, program, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "bwrap" else which(name))
    shell(world, "echo ran")
    shell(world, "echo ran", name="bare", sandbox=False)
    with world.open() as rt:
        assert "sandbox = false in [roles.r]" in failure(rt, program, TASK).message
        assert rt.run(program, {**TASK, "role": "bare"})["output"] == "ran\n"


@pytest.mark.parametrize(
    "afterwards", ["true", "git switch -q --detach main", "git switch -qc side; git branch -qD b"]
)
def test_its_own_commits_are_its_edits(world, program, afterwards):
    script = "mkdir built; :>built/wanted; git add -f built; git rm -q old; git commit -qm Mine"
    shell(world, f"set -e; {script}; {afterwards}; mkdir -p built; :>built/x; :>loose")
    with world.open() as rt:
        assert [rt.run(program, TASK)["sha"]] == world.commits()
    assert world.changes() == ["A\tbuilt/wanted", "A\tloose", "D\told"]


def test_what_its_own_git_excludes_is_left_out(world, program):
    exclude = "printf 'trees/\\n*.log\\nold\\n' >.git/info/exclude; git rm -q --cached old"
    shell(world, f"{exclude}; git worktree add -q trees/a; mkdir new; :>new/é.log; :>new/kept")
    with world.open() as rt:
        rt.run(program, TASK)
    assert world.changes() == ["A\tnew/kept"]


def test_a_value_that_already_names_a_file_is_no_secret(world, program, monkeypatch):
    monkeypatch.setenv("TOPIC", "NOTES.md")
    shell(world, "echo more >>$TOPIC", env=["TOPIC"])
    with world.open() as rt:
        assert rt.run(program, TASK)["changed"]


def test_work_that_has_diverged_from_its_branch_is_not_dropped_in_silence(world, program):
    commit = "git add .; git commit -qm Mine"
    shell(world, f":>a; {commit}; git switch -qc side main; :>c; {commit}")
    with world.open() as rt:
        assert "left HEAD away from the branch b" in failure(rt, program, TASK).message


def test_a_file_that_it_may_not_read_is_absent_and_is_not_deleted(world, program):
    shell(world, "rm -rf .git; ls >seen", deny_read=["old"])
    with world.open() as rt:
        rt.run(program, TASK)
    assert (world.changes(), world.file("seen")) == (["A\tseen"], b"NOTES.md\nseen\n")


def test_its_output_streams_while_it_runs(world, program, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    world.app.secret("of the app")
    gates = world.folder / "gates"
    gates.mkdir(exist_ok=True)
    wait = f"until [ -e {gates}/go ]; do sleep 0.05; done"
    script = f"printf 'one {KEY[:5]}'; {wait}; echo '{KEY[5:]} two'; echo of the app >&2"
    shell(world, script, env=["MY_KEY"], readable=[str(gates)])

    def streamed(stream):
        children = run.report().history.children
        try:
            steps = [step for each in children for step in rt.get(each).report().history.steps]
        except NotFound:  # A run lists its child a moment before the child exists.
            return ""
        chunks = [chunk for step in steps for each in step.attempts for chunk in each.progress]
        return "".join(chunk["text"] for chunk in chunks if chunk["stream"] == stream)

    with world.open() as rt:
        run = rt.start(program, TASK)
        until(lambda: streamed("stdout") == "one ")
        (gates / "go").touch()
        assert run.result()["output"] == streamed("stdout") == "one [secret] two\n"
        assert streamed("stderr") == "[secret]\n"


def test_it_can_keep_its_edits_when_it_fails_and_a_retry_goes_on_from_them(world, program):
    shell(world, "echo go >>log; [ $(wc -l <log) = 3 ]", keep_edits=True)
    with world.open() as rt:
        error = failure(rt, program, TASK, id="run")
        assert (error.type, error.data["exit_code"]) == ("CommandFailed", 1)
        assert [error.data["sha"]] == world.commits()
        run = rt.get("run")
        run.retry()
        with pytest.raises(RunError, match="exited with 1"):
            run.result()
        run.retry()
        assert run.result()["sha"] == world.shop.tip("b")
    assert (len(world.commits()), world.file("log")) == (3, b"go\n" * 3)


def test_it_can_keep_its_edits_at_its_timeout(world, program, monkeypatch):
    # The command's time runs out once it has said that its work is done.
    read, clock = Capture.read, SimpleNamespace(monotonic=lambda: 0)

    def read_until_done(capture):
        read(capture)
        if capture.excerpts[0].data() == b"done\n":
            clock.monotonic = lambda: 1e9

    monkeypatch.setattr(Capture, "read", read_until_done)
    monkeypatch.setattr(commands, "time", clock)
    shell(world, ":>half; :>.git/index.lock; echo done; sleep 600", keep_edits=True)
    with world.open() as rt:
        assert "passed its timeout" in failure(rt, program, TASK).message
    assert world.changes() == ["A\thalf"]


def test_it_can_keep_its_edits_when_it_has_filled_the_disk(world, program):
    script = ":>half; mkdir built; head -c 3M /dev/urandom >built/big"
    shell(world, script, keep_edits=True, max_disk="2MiB")
    with world.open() as rt:
        assert "passed max_disk" in failure(rt, program, TASK).message
    assert world.changes() == ["A\thalf"]


@pytest.mark.parametrize("script", [":>outside", "ln -s /etc/hostname link"])
def test_kept_edits_obey_the_rules_for_paths(world, program, script):
    shell(world, f"{script}; exit 3", keep_edits=True, paths=["link"])
    with world.open() as rt:
        error = failure(rt, program, TASK)
    assert error.type == "CommandFailed" and "sha" not in error.data
    assert "exited with 3; it could not keep its edits: '" in error.message
    assert not world.shop.tip("b")
