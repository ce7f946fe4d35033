"""Commands that store a run, and that move a stored one."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from ripresa.cli import bulk, exits, filters
from ripresa.cli.admission import admitting
from ripresa.cli.driving import can_drive, drive, follow
from ripresa.cli.inputs import (
    Labels,
    NewId,
    Params,
    Priority,
    ProgramOrName,
    RunId,
    check_new_id,
    json_value,
    labels_of,
    program_of,
)
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.situation import situation_of
from ripresa.cli.views import runs
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import FINISHED

if TYPE_CHECKING:
    from ripresa import Client, Run

IdOrFilters = Annotated[
    str | None, Argument("ID", "The run's id. Without it, every run that the filters find.")
]
DryRun = Annotated[bool, Option(help="With filters, only say what would be done.")]


def start(
    invocation: Invocation,
    program: ProgramOrName,
    params: Params = "{}",
    id: NewId = None,
    signal: Annotated[
        str | None, Option("NAME", "Also send this signal, to the new run or the one found.")
    ] = None,
    payload: Annotated[str | None, Option("JSON", "The signal's payload.")] = None,
    signal_id: Annotated[
        str | None, Option("ID", "Name the signal. The same id again sends nothing.")
    ] = None,
    priority: Priority = 0,
    label: Labels = None,
    delay: Annotated[str, Option("DURATION", "Begin only after this long.")] = "0s",
    restart: Annotated[
        bool, Option(help="Start anew if the id has finished, or finishes with the signal unread.")
    ] = False,
) -> int:
    """Store a run for a worker to drive, and print its id."""
    from ripresa import Signal

    check_new_id(id)
    labels = labels_of(label)
    if signal is None and (payload, signal_id) != (None, None):
        raise Refused("--payload and --signal-id need --signal NAME")
    limits, chosen = invocation.config.limits, program_of(program)
    value = json_value(params, "--params", limits)
    carried = None if payload is None else json_value(payload, "--payload", limits)
    first = None if signal is None else Signal(signal, carried, signal_id)
    with admitting(invocation, chosen) as unopened, unopened as client:
        run = client.start(
            chosen,
            value,
            id=id,
            signal=first,
            priority=priority,
            labels=labels,
            delay=delay,
            restart=restart,
        )
        info = run.info()
    if invocation.json:
        invocation.out.write_json(info)
    else:
        text = f"run {info.id} of {info.workflow} is {info.status}"
        invocation.err.write(runs.receipt(text, info, invocation.command_line))
        invocation.out.write([[info.id]])
    return exits.DONE


def resume(invocation: Invocation, id: RunId) -> int:
    """Go on with a run from where it stopped, and print its result."""
    invocation.require_store_for(id)
    return drive(invocation, invocation.client(invocation.app), lambda client: client.get(id))


def retry(
    invocation: Invocation,
    id: IdOrFilters = None,
    dry_run: DryRun = False,
    status: filters.Statuses = None,
    workflow: filters.Workflow = None,
    waiting_for: filters.WaitingFor = None,
    since: filters.Since = None,
    until: filters.Until = None,
    label: filters.Labels = None,
    error: filters.Error = None,
    search: filters.Search = None,
) -> int:
    """Go on with a failed or halted run, from the step that failed."""
    chosen = filters.given(status, workflow, waiting_for, since, until, label, error, search)
    bulk.require_one_choice(id, chosen, dry_run)
    if id is None:
        return bulk.act(invocation, "retry", chosen, dry_run)
    invocation.require_store_for(id)

    async def begin(client: "Client") -> "Run":
        run = await client.get(id)
        await run.retry()
        return run

    return drive(invocation, invocation.client(invocation.app), begin)


def cancel(
    invocation: Invocation,
    id: IdOrFilters = None,
    force: Annotated[bool, Option(help="End it now, with no clean-up.")] = False,
    dry_run: DryRun = False,
    status: filters.Statuses = None,
    workflow: filters.Workflow = None,
    waiting_for: filters.WaitingFor = None,
    since: filters.Since = None,
    until: filters.Until = None,
    label: filters.Labels = None,
    error: filters.Error = None,
    search: filters.Search = None,
) -> int:
    """Have a run clean up and end."""
    chosen = filters.given(status, workflow, waiting_for, since, until, label, error, search)
    bulk.require_one_choice(id, chosen, dry_run)
    if id is None:
        return bulk.act(invocation, "cancel", chosen, dry_run, force)
    invocation.require_store_for(id)
    with invocation.client() as reader:
        run = reader.get(id)
        run.cancel(force=force)
        situation, signal = situation_of(reader, run.info()), 0

    info = situation.info
    is_driven = info.status == "running" and all(w.kind != "worker" for w in info.waiting_for)
    if (
        info.status not in FINISHED
        and info.tier != "none"
        and (invocation.is_remote or not is_driven)
    ):
        client = invocation.client(invocation.app_if_it_loads())
        if invocation.is_remote or asyncio.run(_can_clean_up(client, id)):
            situation, signal = follow(invocation, client, lambda client: client.get(id))
    invocation.print(situation.info, runs.cancellation(situation, invocation.command_line))
    return exits.of_signal(signal) if signal else exits.DONE


async def _can_clean_up(client: "Client", id: str) -> bool:
    """Clean-up has a deadline, so it must not begin in a process that cannot finish it."""
    async with client:
        return await can_drive(client, await client.get(id))
