"""The settings of the whole process that a compilation changes for a while, from any thread."""

import gc
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# If two threads changed a setting at once, the later one would take the earlier one's change for
# the host's own choice, and leave it in place for good.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, until the thread that paused it first is done.

    Nearly all that a compilation allocates stays alive to its end, so collecting would free little
    and take most of the time.
    """
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            with _lock:
                gc.enable()


@contextmanager
def undisturbed() -> Iterator[None]:
    """For a call of CPython's own parser or compiler.

    The host's warning filters must not turn a warning into an error. Nor may a collection run: its
    finalizers let other threads in, and some releases of CPython raise `SystemError` from a parse
    if another parse begins meanwhile. Any thread may parse, if only to format a traceback.
    """
    with _lock, collector_paused(), warnings.catch_warnings(action="ignore"):
        yield
