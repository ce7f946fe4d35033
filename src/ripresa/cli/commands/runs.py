"""Commands that move a run."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from ripresa.cli import exits
from ripresa.cli.commands.programs import refuse
from ripresa.cli.driving import drive
from ripresa.cli.inputs import Params, ProgramFile, RunId, Transient, json_value
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import runs
from ripresa.protocol.artifact import Profile

if TYPE_CHECKING:
    from ripresa import Run, RunInfo, Runtime

_ID_HELP = "Name the run. The same id and input again attaches to it."


def run(
    invocation: Invocation,
    file: ProgramFile,
    params: Params = "{}",
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help=_ID_HELP)] = None,
    transient: Transient = False,
) -> int:
    """Run a program, and print its result."""
    from ripresa import InvalidProgram

    value = json_value(params, "--params", invocation.config.limits)
    profile: Profile = "transient" if transient else "durable"

    async def begin(runtime: "Runtime") -> "Run":
        started = await runtime.start(file, value, id=id, profile=profile)
        return await runtime.resume(started.id)

    try:
        return drive(invocation, begin)
    except InvalidProgram as error:
        return refuse(invocation, file, error)


def resume(invocation: Invocation, id: RunId) -> int:
    """Go on with a run from where it stopped, and print its result."""
    invocation.require_store_for(id)
    return drive(invocation, lambda runtime: runtime.resume(id))


def cancel(
    invocation: Invocation,
    id: RunId,
    force: Annotated[bool, typer.Option("--force", help="End it now, with no clean-up.")] = False,
) -> int:
    """Have a run clean up and end."""
    invocation.require_store_for(id)

    async def ask() -> "RunInfo":
        async with invocation.runtime() as runtime:
            run = await runtime.get(id)
            await run.cancel(force=force)
            return await run.info()

    info = asyncio.run(ask())
    if invocation.json:
        invocation.out.write_json(info)
    else:
        invocation.out.write(runs.cancellation(info, invocation.command_line))
    return exits.DONE
