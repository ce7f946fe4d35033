"""The command that replays a stored run under a debugger."""

import asyncio
import os
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ripresa.cli import exits
from ripresa.cli.inputs import RunId
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.protocol.errors import Failure, Refused

if TYPE_CHECKING:
    from ripresa.guests.debugging.recording import Recording

Breaks = Annotated[
    list[str] | None,
    Option("PLACE", "Stop at FILE:LINE, or in a function. It may be repeated.", ("--break", "-b")),
]
OwnFile = Annotated[
    Path | None,
    Option("FILE", "Your copy of the run's program, if the run does not say which file that is."),
]


def debug(invocation: Invocation, id: RunId, breaks: Breaks = None, source: OwnFile = None) -> int:
    """Replay a stored run under a debugger, with no effects.

    It stops at each breakpoint, and then at the run's failure or where it waits.
    """
    from ripresa.cli.own_code import NotOwn, folder_of
    from ripresa.guests.debugging.breaks import lines_of
    from ripresa.guests.debugging.terminal import breakpoints_are_on
    from ripresa.guests.debugging.unconfined import has_editor, play_unconfined
    from ripresa.guests.wire import Debug
    from ripresa.protocol.hostapi import Raise

    invocation.require_store_for(id)
    recording = asyncio.run(_read(invocation, id))
    stored = recording.artifact.source
    lines = [line for place in breaks or () for line in lines_of(place, stored)]
    debug = Debug(dict(stored.files), lines, recording.count_events(), breakpoints_are_on())
    wants_other = os.environ.get("PYTHONBREAKPOINT", "") not in ("", "0", "pdb.set_trace")
    if has_editor() and breaks:
        raise Refused("under an editor's debugger, set breakpoints in the editor, not with --break")
    allowed, sandbox = _allowed_packages(invocation, recording), invocation.config.sandbox
    try:
        folder = folder_of(invocation, recording, source)
    except NotOwn as reason:
        if has_editor():
            raise Refused(
                f"an editor's debugger works outside the sandbox, and {reason};"
                f" use `{invocation.command_line('debug', id)}` in a terminal"
            ) from None
        instead = ", in place of PYTHONBREAKPOINT" if wants_other else ""
        invocation.remark(f"{reason}, so pdb shows the stored source, in the sandbox{instead}")
    else:
        if stored.function:
            debug.files |= _whole_files(folder, stored.files)
        if has_editor() or wants_other:
            return play_unconfined(recording, debug, folder)

    outcome = asyncio.run(recording.play_confined(debug, sandbox=sandbox, packages=allowed))
    if isinstance(outcome, Failure):
        invocation.complain(outcome.type, outcome.message)
        return exits.FAILED
    if outcome is not None:
        last = outcome[-1] if outcome else None
        error = f": {last.error}" if isinstance(last, Raise) else ""
        invocation.remark(f"the replay has reached the end of the journal{error}")
    return exits.DONE


async def _read(invocation: Invocation, id: str) -> "Recording":
    async with invocation.runtime() as runtime:
        return await runtime.recording(id)


def _allowed_packages(invocation: Invocation, recording: "Recording") -> Container[str]:
    """Only the app can allow a package, so it is loaded if the run needs one."""
    from ripresa.protocol.python import PYDANTIC, instead_of_package, unavailable

    others = [name for name in recording.artifact.packages if name != PYDANTIC]
    allowed = invocation.app.packages if others and invocation.app else {PYDANTIC}
    for name in others:
        if name not in allowed:
            raise Refused(f"{unavailable(name)}; {instead_of_package(name)}")
    return allowed


def _whole_files(folder: Path, paths: dict[str, str]) -> dict[str, str]:
    """A workflow's stored files have only what it reaches, so the author's own read better."""
    import tokenize

    files = {}
    for path in paths:
        if (folder / path).is_file():
            with tokenize.open(folder / path) as file:
                files[path] = file.read()
    return files
