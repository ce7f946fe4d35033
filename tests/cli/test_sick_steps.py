"""A real worker whose steps fork, or never end."""

import signal

import pytest

APP = """
import asyncio, atexit, multiprocessing, os, signal, sys, time
from pathlib import Path
from ripresa import App

app = App()
atexit.register(Path("hooks ran").touch)

@app.capability
def terminate():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode

@app.capability
def leave():
    if not (child := os.fork()):
        sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

@app.capability
async def leave_async():
    return leave()

def stick():
    Path("entered").write_text("x")
    time.sleep(600)

@app.capability
async def in_thread():
    await asyncio.to_thread(stick)

@app.capability
async def deaf():
    Path("entered").write_text("x")
    while True:
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            pass

@app.capability
async def blocks():
    stick()
"""


@pytest.fixture(autouse=True)
def app(ripresa, with_app):
    ripresa.write("app.py", APP)


def test_a_forked_child_can_be_terminated_and_never_becomes_a_worker(ripresa):
    flow = ripresa.program('return [ctx.call(n) for n in ("terminate", "leave", "leave_async")]')
    assert ripresa("--json", "run", flow).json["result"] == [-signal.SIGTERM, 7, 7]


@pytest.mark.parametrize(
    ("command", "step", "code"),
    [
        ("worker", "in_thread", 0),
        ("serve --port 0", "in_thread", 0),
        ("worker", "deaf", 0),
        ("worker", "blocks", 143),
    ],
)
def test_a_stop_is_bounded(ripresa, command, step, code):
    ripresa("start", ripresa.program(f'ctx.call("{step}")'))
    (ripresa.folder / "hooks ran").unlink(missing_ok=True)
    worker = ripresa.spawn(*command.split(), "--grace", "0s")
    ripresa.wait_for("entered")
    worker.terminate()
    assert worker.wait(60) == code
    assert (ripresa.folder / "hooks ran").exists() == (code == 0)
