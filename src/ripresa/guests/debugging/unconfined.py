"""Replays a run outside the sandbox, for a debugger that needs files and sockets.

It is only for code that the caller knows to be the project's own. The replay gets a process to
itself, since it needs a guest's hash seed and a guest's changes to the interpreter. An editor's
debugger follows it there.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from ripresa.guests.debugging.recording import Recording
from ripresa.guests.debugging.terminal import read_line, show
from ripresa.guests.launch import ENVIRONMENT
from ripresa.guests.wire import Debug, ends_run
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Feed, Reaction


def has_editor() -> bool:
    """Whether this process runs under pydevd, which is the debugger of debugpy and of PyCharm."""
    return "pydevd" in sys.modules


def play_unconfined(recording: Recording, debug: Debug, folder: Path) -> int:
    """Replay in `folder`, where the paths of the source start, and give the exit code."""
    reader, writer = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, str(reader)],
        pass_fds=[reader],
        cwd=folder,
        env=os.environ | ENVIRONMENT | {"PYTHONSAFEPATH": "1"},
    )
    os.close(reader)
    with suppress(BrokenPipeError), open(writer, "wb") as pipe:
        pickle.dump((recording, debug), pipe)
    while True:
        with suppress(KeyboardInterrupt):  # The debugger gets it too, and decides what it means.
            return process.wait()


def _converse(op: str, text: str) -> str:
    """Play the host's part, as `wire.DEBUGGER` describes it."""
    show(text)
    if op == "quit":
        os._exit(0)
    return read_line() if op == "prompt" else "granted"


def _stop_in_editor(*_: object, **__: object) -> None:
    """The hook that debugpy installs for `breakpoint` does not stop in a subprocess."""
    sys.modules["pydevd"].settrace(trace_only_current_thread=True, stop_at_frame=sys._getframe(1))


def _main() -> None:
    with open(int(sys.argv[1]), "rb") as pipe:
        recording, debug = pickle.load(pipe)
    # The engine sets the interpreter up as a guest's only if this module is loaded before it.
    import ripresa.guests.child.server  # noqa: F401
    from ripresa.guests.python import data_files
    from ripresa.guests.python.debugged import DebuggedEngine, LastStop
    from ripresa.guests.python.engine import Engine, load_packages
    from ripresa.guests.python.prompt import Prompt

    if packages := recording.artifact.packages:
        load_packages(list(packages))
        data_files.use_real_files()
    engine = Engine(recording.artifact.code, recording.limits)
    stops = LastStop() if has_editor() else Prompt(debug, _converse)
    hook = breakpoint if os.environ.get("PYTHONBREAKPOINT") else _stop_in_editor
    execution = DebuggedEngine(engine, debug, stops, hook).open()

    async def guest(feed: Feed) -> Reaction:
        return Reaction(execution.feed(feed.events[0]), 1)

    outcome = _finish(recording.play(guest))
    if isinstance(outcome, Failure):
        show(f"{outcome}\n")
        sys.exit(1)
    if isinstance(stops, LastStop) and stops.error is not None:
        # An editor stops at an uncaught error, and shows its frames. Python would then print the
        # error without escaping it.
        sys.excepthook = lambda *_: show(f"{stops.reason}\n")
        raise stops.error
    if ends_run(outcome):
        show("the replay has reached the end of the run\n")


def _finish(work: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that never waits. An event loop would get in the way of the program's."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the replay waited")


if __name__ == "__main__":
    _main()
