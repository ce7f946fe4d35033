"""Ending a process that was told to stop, though threads or children of its steps are stuck.

Python waits at its exit for every thread that is not a daemon, such as one of `asyncio.to_thread`,
and for the children of `multiprocessing`.
"""

import atexit
import os
import sys
import threading
import time

_LINGER_SECONDS = 1.0
_EXIT_HOOKS_SECONDS = 3.0

was_told_to_stop = False


def bound_exit(code: int) -> None:
    """Call this when the command is done, and only the interpreter's exit is left."""
    if was_told_to_stop:
        sys.stdout.flush()
        hooks_began = threading.Event()
        atexit.register(hooks_began.set)  # The last to be registered runs first.
        threading.Thread(target=_exit_late, args=(code, hooks_began), daemon=True).start()


def _exit_late(code: int, hooks_began: threading.Event) -> None:
    if hooks_began.wait(_LINGER_SECONDS):
        time.sleep(_EXIT_HOOKS_SECONDS)
    else:  # The main thread is stuck waiting for a thread, and the app's hooks are still due.
        hooks = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
        hooks.start()
        hooks.join(_EXIT_HOOKS_SECONDS)
    os._exit(code)
