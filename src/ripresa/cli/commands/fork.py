"""The command that forks a run."""

from typing import TYPE_CHECKING, Annotated

from ripresa.cli.admission import admitting
from ripresa.cli.driving import drive
from ripresa.cli.inputs import RunId, check_new_id, program_of
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.cli.views.layout import done

if TYPE_CHECKING:
    from ripresa import Client, Run


def fork(
    invocation: Invocation,
    original: RunId,
    step: Annotated[
        str, Option("STEP", "The first step to take anew: its number or key.", flags=("--from",))
    ],
    program: Annotated[
        str | None,
        Option("PROGRAM", "A file, or a workflow's NAME[@version]. Default: the run's own source."),
    ] = None,
    id: Annotated[
        str | None, Option("ID", "Name the fork. The same request again attaches to it.")
    ] = None,
    keep_approvals: Annotated[
        bool, Option(help="Let the approvals before that step count for the fork too.")
    ] = False,
) -> int:
    """Start a new run with another's history before a step, and print its result."""
    check_new_id(id)
    invocation.require_store_for(original)
    chosen = None if program is None else program_of(program)

    async def begin(client: "Client") -> "Run":
        found = await client.get(original)
        run = await found.fork(step, program=chosen, id=id, keep_approvals=keep_approvals)
        if not invocation.json:
            invocation.err.write([done(f"run {run.id} is a fork of {original}, from step {step}")])
        return run

    if chosen is None:
        return drive(invocation, invocation.client(invocation.app), begin)
    with admitting(invocation, chosen) as client:
        return drive(invocation, client, begin)
