"""pdb for a confined guest. It sees only the author's frames, and talks through the host."""

import linecache
import os
import sys
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from io import StringIO
from pdb import Pdb
from types import FrameType, TracebackType
from typing import Any

from ripresa.guests.python.debugged import DebuggedEngine
from ripresa.guests.python.run import GuestRun
from ripresa.guests.wire import Debug
from ripresa.protocol.hostapi import Note


class _Relay(StringIO):
    """pdb's input and output. What pdb writes is kept until it next asks for a line."""

    def __init__(self, converse: Callable[[str, str], str]) -> None:
        super().__init__()
        self._converse = converse

    def send(self, op: str) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return self._converse(op, text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self.send("prompt")


class Prompt(Pdb):
    """Make it before the process is confined, since pdb imports modules as it starts."""

    _run: GuestRun
    _waiting_frames: Callable[[], list[FrameType]]

    def __init__(self, debug: Debug, converse: Callable[[str, str], str]) -> None:
        self._relay = _Relay(converse)
        super().__init__(stdin=self._relay, stdout=self._relay, nosigint=True, readrc=False)
        self._debug = debug
        self._converse = converse
        self._has_quit = False
        # `inspect` asks for the current folder to list a function, and the sandbox would refuse.
        folder = os.getcwd()
        os.getcwd = lambda: folder
        for path, text in debug.files.items():
            lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
            # With no time of modification, an entry is never compared with a file.
            linecache.cache[path] = (len(text), None, lines, path)

    def begin(self, run: GuestRun, waiting: Callable[[], list[FrameType]]) -> None:
        self._run, self._waiting_frames = run, waiting
        if self._debug.breaks:
            self.reset()
            for path, line in self._debug.breaks:
                self.set_break(path, line)
            self.botframe = sys._getframe()
            self.set_continue()
            sys.settrace(self.trace_dispatch)

    def breakpoint(self, *_: object, **__: object) -> None:
        if self._debug.stops_at_calls and self._run.active and not self._has_quit:
            self.set_trace(sys._getframe(1))

    def post_mortem(self, reason: str, error: BaseException) -> None:
        sys.settrace(None)
        self.reset()
        self.message(reason)
        self.interaction(None, error.__traceback__)
        sys.settrace(None)

    # These methods keep pdb to the author's files.

    def canonic(self, filename: str) -> str:
        return filename

    def lookupmodule(self, filename: str) -> str | None:
        ends = (f"/{filename}", f"/{filename}.py")
        return next((path for path in self._debug.files if f"/{path}".endswith(ends)), None)

    def _is_authors(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename in self._debug.files

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not self._is_authors(frame):
            return None
        # An inactive run executes code only while it is being discarded.
        if not self._run.active:
            return self.trace_dispatch
        return super().trace_dispatch(frame, event, arg)

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        self.botframe = self.botframe and sys._getframe()  # pdb leaves out what is below this one.
        stack = [entry for entry in super().get_stack(f, t)[0] if self._is_authors(entry[0])]
        frames = [frame for frame, _ in stack]
        return stack, len(stack) - 1 if f is None else frames.index(f)

    # An `await` looks to pdb like a return, a call and a `StopIteration`. These pass over them.

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        if not (_is_async(frame) and _is_suspension(return_value)):
            super().user_return(frame, return_value)

    def user_call(self, frame: FrameType, argument_list: None) -> None:
        if not _is_async(frame) or frame.f_lineno == frame.f_code.co_firstlineno:
            super().user_call(frame, argument_list)

    def user_exception(self, frame: FrameType, exc_info: Any) -> None:
        if not (_is_async(frame) and exc_info[0] in (StopIteration, StopAsyncIteration)):
            super().user_exception(frame, exc_info)

    # These methods hold the conversation.

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        if not self._converse("stop", ""):
            self.set_continue()
            return
        super().interaction(frame, traceback)
        if frame is not None and sys.gettrace() is not None:
            # A step may lead to a branch that was suspended before tracing began.
            for waiting in self._waiting_frames():
                waiting.f_trace = self.trace_dispatch
        self._relay.send("quit" if self._has_quit else "resume")

    def onecmd(self, line: str) -> bool:
        """Carry out a command. Neither its errors nor what it logs may reach the run."""
        run = self._run
        commands, run.commands = run.commands, []
        try:
            return super().onecmd(line)
        except Exception as error:
            self.error(f"{type(error).__name__}: {error}")
            return False
        finally:
            for note in run.commands:
                if isinstance(note, Note):
                    self.message(note.text)
            run.commands = commands

    def do_quit(self, arg: str) -> bool:
        """Stop debugging. A replay ends, and a live run goes on without stopping again."""
        self._has_quit = True
        self.clear_all_breaks()
        self.set_continue()
        return True

    def do_EOF(self, arg: str) -> bool:
        self.message("")
        return self.do_quit(arg)

    def do_jump(self, arg: str) -> None:
        """This command is not available, since a run has to take the path in its journal."""
        self.error("a run has to take the path in its journal")

    do_q = do_exit = do_quit
    do_j = do_run = do_restart = do_jump


def under_pdb(engine: Any, debug: Debug, converse: Callable[[str, str], str]) -> Any:
    prompt = Prompt(debug, converse)
    return DebuggedEngine(engine, debug, prompt, prompt.breakpoint)


def _is_async(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR))


def _is_suspension(value: object) -> bool:
    return getattr(value, "_asyncio_future_blocking", False) is True
