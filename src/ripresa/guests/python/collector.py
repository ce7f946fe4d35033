"""Garbage is collected at moments that differ on replay, so what that sets off has no effect."""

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
