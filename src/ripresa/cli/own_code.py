"""Decides whether a run's code may leave the sandbox, for a debugger that cannot work inside it.

A journal does not prove who wrote its program: an admin's token leaves no owner, and `upgrade`
replaces the source. So the code must equal what the project gives now, and doubt means no.
"""

import asyncio
import inspect
from pathlib import Path
from typing import TYPE_CHECKING

from ripresa.cli.invocation import Invocation
from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Refused, RipresaError

if TYPE_CHECKING:
    from ripresa import Client
    from ripresa.client.request import Program
    from ripresa.guests.debugging.recording import Recording


class NotOwn(Exception):
    """Its message says why the code is not known to be the project's own."""


def folder_of(invocation: Invocation, recording: "Recording", given: Path | None) -> Path:
    """The folder in which the paths of the run's source lead to the project's own, equal files."""
    stored, started = recording.artifact.source, recording.load()[0].started
    if stored.function and given is not None:
        raise Refused("this run is of a workflow in the app, so give --app and not --source")
    if stored.function:
        app = invocation.app_if_it_loads()
        function = app.workflows.get(started.workflow) if app else None
        if function is None:
            raise NotOwn(f"no app here has the workflow {started.workflow}")
        _require_equal(invocation.client(app), function, stored, "the app")
        file = Path(inspect.getfile(inspect.unwrap(function))).absolute()
        return file.parents[stored.entry.count("/")]
    if started.owner:
        raise NotOwn("the run was started through HTTP or MCP, so its code may be submitted")
    # Whoever wrote the program chose its entry, so that must not lead into another folder.
    file = given or recording.file or Path(Path(stored.entry).name)
    if given is None and not file.is_file():
        raise NotOwn(f"there is no {file} to compare the run's code with (--source names yours)")
    _require_equal(invocation.client(), file, stored, str(file))
    return file.absolute().parent


def _require_equal(client: "Client", program: "Program", stored: Source, where: str) -> None:
    try:
        current = asyncio.run(client.compile(program)).source
    except RipresaError as error:
        raise NotOwn(f"the run's code cannot be compared with {where}: {error}") from None
    if current != stored:
        raise NotOwn(f"the run's code differs from what is in {where} now")
