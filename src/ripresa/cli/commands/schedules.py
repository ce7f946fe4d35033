"""The commands that manage schedules."""

from typing import Annotated, Literal

from ripresa.cli import exits
from ripresa.cli.admission import admitting
from ripresa.cli.inputs import Params, json_value
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.views import catalog
from ripresa.cli.views.layout import advice, done

ScheduleName = Annotated[str, Argument("NAME", "The schedule's name.")]


def set_schedule(
    invocation: Invocation,
    name: ScheduleName,
    workflow: Annotated[str, Argument("WORKFLOW", "A workflow or a machine.")],
    cron: Annotated[str, Argument("CRON", 'As in "30 2 * * MON" or "@daily".')],
    params: Params = "{}",
    timezone: Annotated[str, Option("ZONE", "As in Europe/Rome.")] = "UTC",
    missed: Annotated[
        Literal["once", "skip"], Option(help="For ticks that pass with no worker up.")
    ] = "once",
    overlap: Annotated[
        Literal["skip", "allow"], Option(help="For a tick while the last run is unfinished.")
    ] = "skip",
) -> int:
    """Make a schedule, or replace the one with this name."""
    value = json_value(params, "--params", invocation.config.limits)
    with admitting(invocation, workflow) as unopened, unopened as client:
        info = client.schedule(
            name, workflow, cron, params=value, timezone=timezone, missed=missed, overlap=overlap
        )
    lines = [done(f"{name} next runs {workflow} at {catalog.next_tick(info)}")]
    if not invocation.is_remote:
        lines.append(advice("it needs a worker", invocation.command_line("worker")))
    invocation.print(info, lines)
    return exits.DONE


def list_schedules(invocation: Invocation) -> int:
    """List schedules."""
    found = invocation.stored(lambda client: client.schedules())
    invocation.print_list(found, catalog.schedules, "schedules")
    return exits.DONE


def remove_schedule(invocation: Invocation, name: ScheduleName) -> int:
    """Remove a schedule. Runs that it started go on."""
    invocation.require_store(f"there is no schedule {name}")
    with invocation.client() as client:
        client.unschedule(name)
    invocation.print({"name": name}, [done(f"removed the schedule {name}")])
    return exits.DONE


def pause_schedule(invocation: Invocation, name: ScheduleName) -> int:
    """Stop a schedule's ticks, and its catching up."""
    invocation.require_store(f"there is no schedule {name}")
    with invocation.client() as client:
        info = client.pause_schedule(name)
    invocation.print(info, [done(f"paused the schedule {name}")])
    return exits.DONE


def resume_schedule(invocation: Invocation, name: ScheduleName) -> int:
    """Let a paused schedule go on from its next tick."""
    invocation.require_store(f"there is no schedule {name}")
    with invocation.client() as client:
        info = client.resume_schedule(name)
    invocation.print(info, [done(f"{name} next runs at {catalog.next_tick(info)}")])
    return exits.DONE


def trigger_schedule(invocation: Invocation, name: ScheduleName) -> int:
    """Start a run of a schedule now, for a worker to drive, and print its id."""
    invocation.require_store(f"there is no schedule {name}")
    with invocation.client(invocation.app_if_it_loads()) as client:
        info = client.trigger_schedule(name).info()
    invocation.print(info, [[info.id]])
    return exits.DONE


def backfill_schedule(
    invocation: Invocation,
    name: ScheduleName,
    since: Annotated[str, Argument("SINCE", "As in 2030-01-31T00:00Z.")],
    until: Annotated[str | None, Option("TIME", "Default: now.")] = None,
) -> int:
    """Have a worker run the past ticks of a range that have no run, or a failed one."""
    invocation.require_store(f"there is no schedule {name}")
    with invocation.client() as client:
        info = client.backfill_schedule(name, since, until)
    invocation.print(info, [done(f"ticks for {name} to catch up on: {info.backfill:,}")])
    return exits.DONE
