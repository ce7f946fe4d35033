"""The real command line, in a project folder of its own."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from textwrap import dedent

APP = """
import os, time
from pathlib import Path
from ripresa import App, Done, StepContext

app = App()

@app.capability
def double(n: int) -> int:
    print("noise from print")
    os.system("echo noise from a child")
    return 2 * n

@app.capability
def explode(text: str = "boom"):
    raise ValueError(text)

@app.capability
def flaky():
    if not Path("failed").exists():
        Path("failed").touch()
        raise OSError("not yet")
    return "at last"

@app.capability
def hold(step: StepContext):
    with open("entered", "a") as file:
        file.write("x")
    while not (Path("released").exists() or step.cancelled):
        time.sleep(0.01)
    return "held"

@app.capability
def crash():
    if not Path("released").exists():
        os._exit(9)

@app.entity
class Counter:
    total: int = 0

    def add(self, n: int) -> int:
        self.total += n
        return self.total

    def divide(self, n: int):
        self.total //= n

@app.machine("greeter", phases=["greet"])
class Greeter:
    name: str

    def greet(self):
        return Done(f"hello {self.name}")
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.write("app.py", APP)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return name

    def program(self, *body):
        return self.write("flow.py", "def run(ctx):\n" + "".join(f"    {s}\n" for s in body))

    def spawn(self, *arguments, cwd=".", env=None, module="ripresa", **streams):
        inherited = {k: v for k, v in os.environ.items() if not re.match("RIPRESA_(?!RESTATE)", k)}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            cwd=self.folder / cwd,
            env=inherited | (env or {}),
            encoding="utf-8",
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams,
        )
        self.processes.append(process)
        return process

    def __call__(self, *arguments, input="", **options):
        return Outcome(self.spawn(*arguments, **options), input)

    def wait_for(self, name):
        eventually(lambda: (self.folder / name).exists() and (self.folder / name).read_text())

    def worker(self, *arguments):
        process = self.spawn("worker", *arguments)
        assert "serving" in process.stdout.readline()
        return process

    def suggested(self, text, command):
        """The arguments of a command that the text tells the user to give."""
        return shlex.split(re.search(f": ripresa ({command} .*)", text)[1])

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)


class Outcome:
    def __init__(self, process, input=""):
        self.out, self.err = process.communicate(input, timeout=60)
        self.code = process.returncode

    @property
    def json(self):
        return json.loads(self.out)
