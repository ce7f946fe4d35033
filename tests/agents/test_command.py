"""The executor that runs a program."""

import shutil
import sys

import pytest
from support.runs import failure

from ripresa import Limits, Policy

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


def test_a_file_that_holds_its_key_is_neither_committed_nor_stored(world, program, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    shell(world, "echo $MY_KEY >log", env=["MY_KEY"])
    with world.open() as rt:
        assert "'log' holds the value of MY_KEY" in failure(rt, program, TASK).message
    assert not world.shop.tip("b")
    assert KEY.encode() not in world.stored_bytes()


@pytest.mark.parametrize(
    ("script", "settings", "problem"),
    [
        ("echo no luck >&2; exit 3", {}, "exited with 3: no luck"),
        ("sleep 60", {"timeout": 0.2}, "passed its timeout"),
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
