"""One life of a host: a process, forked from a warm parent, that plays a scenario until it dies."""

import asyncio
import logging
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evidence.crashes.app import build_app
from evidence.crashes.scenarios import PROGRAMS, SCENARIOS, Client
from evidence.crashes.stores import FLAWS, Boundaries, Side
from evidence.crashes.witness import Failed, Finished, Witness
from ripresa import Runtime, StoreError
from ripresa.compiler import compile_file

STORE = "state.db"


@dataclass(frozen=True)
class Kill:
    commit: int
    side: Side
    # If given, the parent kills this much later, wherever the victim has got to by then.
    delay_seconds: float | None = None

    def __str__(self) -> str:
        delay = "" if self.delay_seconds is None else f" plus {self.delay_seconds * 1e3:.2f} ms"
        return f"{self.side} commit {self.commit}{delay}"


@dataclass(frozen=True)
class Setting:
    program: Path
    folder: Path
    flaw: str | None
    patience_seconds: float


def warm_up() -> list[Path]:
    """Import all that a victim will need, and give the programs."""
    programs = [PROGRAMS / f"{name}{suffix}" for name in SCENARIOS for suffix in (".py", ".js")]
    for program in programs:
        compile_file(program)
    with TemporaryDirectory() as folder:
        build_app(Witness(Path(folder)))
    return programs


def live(setting: Setting, kill: Kill | None = None) -> int:
    """Give the process's exit code, which is -SIGKILL if it got as far as `kill`."""
    ours, theirs = os.pipe()

    def reached(commit: int, side: Side) -> None:
        if kill is not None and (commit, side) == (kill.commit, kill.side):
            if kill.delay_seconds is None:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(theirs, b"!")

    if (pid := os.fork()) == 0:
        try:
            asyncio.run(_play(setting, reached))
        except Exception as error:
            Witness(setting.folder).note(Failed(type(error).__name__, str(error)))
        finally:
            os._exit(0)
    os.close(theirs)
    if not select.select([ours], [], [], 3 * setting.patience_seconds + 10)[0]:
        Witness(setting.folder).note(Failed("Frozen", "its event loop no longer turns"))
        os.kill(pid, signal.SIGKILL)
    elif os.read(ours, 1) and kill is not None:
        time.sleep(kill.delay_seconds or 0)
        os.kill(pid, signal.SIGKILL)
    os.close(ours)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


async def _play(setting: Setting, reached: Callable[[int, Side], None]) -> None:
    class Victim(Runtime):
        _is_listed = False

        async def _open_store(self) -> Any:
            self.store = Boundaries(await super()._open_store(), reached)
            return FLAWS[setting.flaw](self.store) if setting.flaw else self.store

    def stop_at_a_store_error(warning: logging.LogRecord) -> bool:
        """Only the log tells of a damaged entity or queue: the runs that need it just wait."""
        if any(isinstance(each, StoreError) for each in warning.args or ()):
            witness.note(Failed("StoreError", warning.getMessage()))
            os._exit(0)
        return True

    logging.getLogger("ripresa.attempts").disabled = True  # Some steps fail on purpose.
    logging.getLogger("ripresa").addFilter(stop_at_a_store_error)
    witness, scenario = Witness(setting.folder), SCENARIOS[setting.program.stem]
    async with Victim(build_app(witness), setting.folder / STORE, grace=0) as rt:
        try:
            async with asyncio.timeout(setting.patience_seconds):
                outcome = await scenario.play(Client(rt, witness, setting.program))
        except TimeoutError:
            witness.note(Failed("Stuck", f"no outcome in {setting.patience_seconds:g} s"))
        else:
            witness.note(Finished(outcome, rt.store.count))
