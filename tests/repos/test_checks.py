"""`ctx.check`, and the sandbox that its commands run in."""

import os
import shutil
import socket
import subprocess
import sys
import uuid

import psutil
import pytest
from support.repos import write
from support.runs import failure, until

from ripresa.repos import commands
from ripresa.repos.sandbox import Sandbox

BODY = 'return ctx.check({"repo": "shop", "branch": "main"})'


@pytest.fixture
def check(world, rt):
    def run(*lines, **settings):
        world.configure(checks=list(lines), **settings)
        return rt.run(world.program("python", BODY))["checks"]

    return run


def test_a_check_that_is_told_to_stop_has_not_failed(world, rt):
    world.configure(checks=["kill -TERM $$"])
    assert failure(rt, world.program("python", BODY)).type == "Terminated"


def passed(checks):
    return [each["passed"] for each in checks]


class Sleepers:
    """A command that leaves a child in the background, and a way to count them both."""

    def __init__(self, sandbox):
        self._seconds = f"600.{uuid.uuid4().int % 10**9}"
        self.line = f"{'setsid' if sandbox else ''} sleep {self._seconds} & sleep {self._seconds}"

    def count(self):
        lines = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
        return lines.count(["sleep", self._seconds])


def test_the_result_names_the_commit_and_each_command(world, shop, rt, language):
    world.configure(checks=["echo no >&2; exit 3", "cat README.md"])
    result = rt.run(world.program(language, BODY))
    assert (result["passed"], result["sha"]) == (False, shop.tip())
    outcomes = [(each["exit_code"], each["output"]) for each in result["checks"]]
    assert outcomes == [(3, "no\n"), (0, "shop\n")]


def test_pytest_runs_on_the_hosts_own_interpreter(shop, check):
    test = f"import sys\ndef test_it(): assert sys.prefix == {sys.prefix!r}\n"
    shop.commit("main", {"test_it.py": test})
    assert "1 passed" in check("python -m pytest -q")[0]["output"]


def test_only_the_checkout_is_writable_and_the_hosts_files_are_absent(world, check, monkeypatch):
    write(world.folder, {"tools/bin/x": "", "tools/home/key": ""})
    tools = world.folder / "tools"
    monkeypatch.setenv("HOME", str(tools / "home"))
    unseen = [world.store, world.shop.path, world.repos.cache, tools / "home/key", __file__]
    lines = [f"test ! -e {path}" for path in unseen]
    lines += ["touch new", f"cat {tools}/bin/x", f"! touch {tools}/bin/y", "test ! -w /usr/bin"]
    assert passed(check(*lines, readable=[str(tools)])) == [True] * len(lines)


def test_only_named_variables_are_passed_and_secrets_stay_out_of_results(world, check, monkeypatch):
    monkeypatch.setenv("NAMED", world.app.secret("hunter2-hunter2"))
    monkeypatch.setenv("OTHER", "x")
    lines = check("env", env=["NAMED"])[0]["output"].split()
    assert {line.partition("=")[0] for line in lines} - {"PWD", "SHLVL", "_"} == {
        *("PATH", "HOME", "LANG", "NAMED")
    }
    assert "NAMED=[secret]" in lines


def test_there_is_no_network_unless_it_is_granted(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f'python -c "import socket; socket.create_connection({server.getsockname()})"'
        assert passed(check(line) + check(line, network=True)) == [False, True]


def test_long_output_keeps_its_start_and_its_end(check):
    output = check("echo first; seq 1000000; echo last")[0]["output"]
    assert output.startswith("first") and output.endswith("last\n") and "left out" in output
    assert len(output) < commands.MAX_OUTPUT_BYTES + 100


def test_a_command_gets_input_and_keeps_its_errors_apart(tmp_path):
    command = ["sh", "-c", "cat; echo e >&2"]
    outcome = commands.run(command, tmp_path, Sandbox(), timeout=20, stdin=b"in", split=True)
    assert outcome == commands.Outcome(0, "in", "e\n")


@pytest.mark.parametrize("sandbox", [True, False])
class TestNoProcessIsLeft:
    def test_after_a_timeout(self, check, sandbox):
        sleepers = Sleepers(sandbox)
        [result] = check(sleepers.line, check_timeout=0.3, sandbox=sandbox)
        assert result["timed_out"] and not result["passed"]
        until(lambda: sleepers.count() == 0)

    def test_after_cancellation(self, world, rt, sandbox):
        sleepers = Sleepers(sandbox)
        world.configure(checks=[sleepers.line], sandbox=sandbox)
        run = rt.start(world.program("python", BODY))
        until(lambda: sleepers.count() == 2)
        run.cancel()
        until(lambda: sleepers.count() == 0)

    def test_after_the_host_is_killed(self, tmp_path, sandbox):
        sleepers = Sleepers(sandbox)
        code = (
            "from ripresa.repos.commands import *\n"
            f"run(['sh', '-c', {sleepers.line!r}], Path.cwd(), Sandbox({sandbox}), timeout=60)"
        )
        with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as host:
            until(lambda: sleepers.count() == 2)
            host.kill()
        until(lambda: sleepers.count() == 0)


def test_without_bubblewrap_it_refuses_and_names_the_setting(world, rt, check, monkeypatch):
    (world.folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(world.folder))
    error = failure(rt, world.program("python", BODY))
    assert error.type == "NoSandbox" and "sandbox = false in [repos.shop]" in error.message
    assert passed(check("test -e README.md", sandbox=False)) == [True]


def test_the_checkout_of_a_dead_process_is_cleared(world, check):
    check("true")
    left = world.repos.cache / "scratch/left"
    write(left, {"work/file": ""})
    os.utime(left, (0, 0))
    check("true")
    assert list(left.parent.iterdir()) == []
