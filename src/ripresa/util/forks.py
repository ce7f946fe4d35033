"""Keeps from a forked child what belongs to the worker alone.

A child gets copies of its parent's descriptors and signal handlers. With the worker's file lock or
database session it would make a dead worker look alive, and with the worker's handlers it would
ignore `terminate()`. The hooks here run for `os.fork` and `multiprocessing`.
"""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from contextvars import ContextVar
from typing import NoReturn

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# True in the code of a step. Its children keep no handlers, whoever installed them.
in_step: ContextVar[bool] = ContextVar("ripresa_in_step", default=False)
# Signal handlers that no child keeps, whichever thread forks it.
private_handlers: list[object] = []
# Descriptors that no child keeps. Discard one from here before closing it.
private_descriptors: set[int] = set()
# It is one more in each child, so code that kept the earlier value can tell that it is a copy.
depth = 0

_forking = threading.local()


def exit_child(error: BaseException | None) -> NoReturn:
    """End a child that has left its step's code, where it would go on as a second worker."""
    status = 0
    try:
        if isinstance(error, SystemExit):
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
        elif error is not None:
            status = 1
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _hold_signals() -> None:
    """Python drops a signal that reaches a child before its hooks have run, unless it is held."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _disinherit() -> None:
    global depth
    depth += 1
    try:
        for number in _STOP_SIGNALS:
            handler = signal.getsignal(number)
            if handler in private_handlers or (in_step.get() and callable(handler)):
                is_ctrl_c = number == signal.SIGINT
                signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
                # Otherwise the parent's loop would be told of the child's signals.
                signal.set_wakeup_fd(-1)
        # They are replaced and not closed, since objects in the child still have their numbers.
        with suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
            while private_descriptors:
                os.dup2(nothing.fileno(), private_descriptors.pop(), inheritable=False)
    finally:
        _release_signals()


os.register_at_fork(
    before=_hold_signals, after_in_parent=_release_signals, after_in_child=_disinherit
)
