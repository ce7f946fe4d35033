"""Commands about published workflows and their schedules."""

from typing import Annotated, Literal

from ripresa.cli import exits
from ripresa.cli.admission import admitting
from ripresa.cli.inputs import Params, ProgramFile, json_value
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.views import catalog
from ripresa.cli.views.layout import advice, done
from ripresa.protocol.errors import NotFound

ScheduleName = Annotated[str, Argument("NAME", "The schedule's name.")]


def publish(
    invocation: Invocation,
    file: ProgramFile,
    name: Annotated[str | None, Option("NAME", "Default: the file's name.")] = None,
) -> int:
    """Make a program the latest version of a workflow."""
    with admitting(invocation, file) as unopened, unopened as client:
        outcome = client.publish(file, name)
    invocation.print(outcome, catalog.publication(outcome))
    return exits.DONE


def workflows(
    invocation: Invocation,
    name: Annotated[str | None, Argument("NAME", "List this one's versions instead.")] = None,
) -> int:
    """List the workflows that are published or deployed."""
    found = invocation.stored(lambda client: client.workflows(name))
    app, stored = invocation.app_if_it_loads(), {each.name for each in found}
    own = [each for each in (app.workflows if app else ()) if name in (None, each)]
    if name is not None and not (found or own):
        raise NotFound(f"no workflow {name!r:.80} is published")
    if found or invocation.json or not own:
        invocation.print_list(found, catalog.versions, "workflows")
    if waiting := [each for each in own if each not in stored]:
        invocation.remark(
            f"in the app, with no version until a run or a worker: {', '.join(waiting)}"
        )
    return exits.DONE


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
