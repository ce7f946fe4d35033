"""A stop that reaches a step's subprocess costs the step nothing, however the worker is run."""

import os
import signal
import subprocess
import sys

import pytest
from support.command_line import eventually

APP = """
import asyncio, subprocess, sys
from pathlib import Path
from ripresa import App, Done

app = App()

def convert(check=True):
    first = not Path("pids").exists()
    child = subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({60 * first})"])
    with open("pids", "a") as file:
        print(child.pid, file=file)
    if child.wait():
        if check:
            raise subprocess.CalledProcessError(child.returncode, "converter")
        raise RuntimeError("the converter failed")
    return "converted"

app.capability("plain")(convert)
app.capability("once", at_most_once=True, retry={"attempts": 3, "backoff": 0})(convert)

@app.capability
async def coroutine():
    return await asyncio.to_thread(convert)

@app.machine("machine", phases=["only"])
class Machine:
    def only(self):
        return Done(convert())

@app.entity
class Converter:
    def go(self):
        return convert()
"""
EMBEDDED = """
import signal, sys, ripresa
from app import app
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
with ripresa.Runtime(app):
    sys.stdin.read()
"""
CALL = 'ctx.call("plain")'


@pytest.fixture
def started(ripresa):
    def start(call):
        ripresa.write("app.py", APP)
        ripresa.write("ripresa.toml", 'app = "app.py"')
        assert ripresa("start", ripresa.program(f"return {call}"), "--id", "r").code == 0

    return start


def kill_subprocess(ripresa, number):
    """Returns once the step has seen it die, so the worker's own signal always comes second."""
    ripresa.wait_for("pids")
    pid = int((ripresa.folder / "pids").read_text())
    os.kill(pid, number)

    def is_gone():
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True

    eventually(is_gone)


def stop(ripresa, process, number=signal.SIGTERM):
    kill_subprocess(ripresa, number)
    process.send_signal(number)
    process.communicate(timeout=60)
    return ripresa("--json", "resume", "r").json


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("worker", CALL),
        ("worker", 'ctx.call("plain", {"check": False})'),
        ("worker", 'ctx.call("coroutine")'),
        ("worker", 'ctx.call("machine")'),
        ("worker", 'ctx.call_entity("Converter", "k", "go")'),
        ("serve --port 0", CALL),
        ("resume r", CALL),
        ("run flow.py --id r", CALL),
    ],
)
def test_the_attempt_is_withdrawn(ripresa, started, command, call):
    started(call)
    assert stop(ripresa, ripresa.spawn(*command.split()))["result"] == "converted"


def test_an_at_most_once_step_is_not_repeated(ripresa, started):
    started('ctx.call("once")')
    error = stop(ripresa, ripresa.spawn("worker"))["error"]
    assert error["type"] == "OutcomeUnknown" and "converter" in error["message"]
    assert len((ripresa.folder / "pids").read_text().split()) == 1


def test_ctrl_c_around_an_embedded_runtime(ripresa, started):
    started(CALL)
    pipes = dict.fromkeys(["stdin", "stderr"], subprocess.PIPE)
    host = subprocess.Popen([sys.executable, "-c", EMBEDDED], cwd=ripresa.folder, **pipes)
    ripresa.processes.append(host)
    kill_subprocess(ripresa, signal.SIGTERM)
    host.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in host.communicate(timeout=60)[1]
    assert ripresa("--json", "resume", "r").json["result"] == "converted"


def test_with_no_stop_a_killed_subprocess_is_the_steps_own_error(ripresa, started):
    started(CALL)
    process = ripresa.spawn("--json", "resume", "r")
    kill_subprocess(ripresa, signal.SIGTERM)
    assert '"CalledProcessError"' in process.communicate(timeout=60)[0]
