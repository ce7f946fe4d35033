"""Keeps the garbage collector from affecting a run.

Collections happen at different moments on replay, and can run a program's finalizers. So the run is
marked inactive during each one, and whatever operations those finalizers attempt are ignored.
"""

import gc

from ripresa.guests.python.run import GuestRun

current: GuestRun | None = None


def mute() -> None:
    gc.callbacks.append(_on_phase)


def _on_phase(phase: str, _: object) -> None:
    run = current
    if run is None:
        return
    if phase == "start":
        run.collecting, run.active = run.active, False
    elif run.collecting:
        run.collecting, run.active = False, not run.out_of_memory
