"""The command that runs a program. It starts a guest first, and imports the rest as that boots."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ripresa.cli.inputs import (
    Labels,
    NewId,
    Params,
    Priority,
    ProgramOrName,
    Transient,
    check_new_id,
    json_value,
    labels_of,
    program_of,
)
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.guests.launch import head_start
from ripresa.protocol.artifact import Profile

if TYPE_CHECKING:
    from ripresa import Client, Run


def run(
    invocation: Invocation,
    program: ProgramOrName,
    params: Params = "{}",
    id: NewId = None,
    transient: Transient = False,
    priority: Priority = 0,
    label: Labels = None,
    debug: Annotated[bool, Option(help="Stop in pdb at each breakpoint().")] = False,
) -> int:
    """Run a program, and print its result."""
    if debug:
        invocation.check_options("run --debug", can_be_remote=False)
        invocation.debug = True
    check_new_id(id)
    labels = labels_of(label)
    chosen = program_of(program)
    with _guest_booting(invocation, chosen):
        from ripresa.cli.admission import admitting
        from ripresa.cli.driving import drive

        value = json_value(params, "--params", invocation.config.limits)
        profile: Profile = "transient" if transient else "durable"

        async def begin(client: "Client") -> "Run":
            run = await client.start(
                chosen, value, id=id, profile=profile, priority=priority, labels=labels
            )
            may_exist = id is not None and isinstance(chosen, Path) and not invocation.is_remote
            if may_exist and await run.source() != (await client.compile(chosen)).source:
                upgrade = invocation.command_line("upgrade", program, run.id)
                invocation.remark(
                    f"run {id} exists, and stays on the source that it began with;"
                    f" use another id, or `{upgrade}`"
                )
            return run

        with admitting(invocation, chosen, profile) as client:
            return drive(invocation, client, begin)


def _guest_booting(invocation: Invocation, program: Path | str) -> AbstractContextManager[None]:
    if invocation.is_remote or not isinstance(program, Path):
        return nullcontext()
    return head_start("python" if program.suffix == ".py" else "javascript")
