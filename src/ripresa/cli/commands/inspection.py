"""Commands that look at runs. They load no app, and create no store."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import asdict

from ripresa.cli import exits
from ripresa.cli.inputs import PageSize, RunId, past_moment
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.cli.situation import infos, situation_of
from ripresa.cli.views import runs, steps
from ripresa.protocol.errors import NotFound
from ripresa.protocol.instances import Status, WaitKind

if TYPE_CHECKING:
    from ripresa import BlockingClient
    from ripresa.core.run.report import StepReport


def list_runs(
    invocation: Invocation,
    status: Annotated[Status | None, Option(help="Only runs with this status.")] = None,
    workflow: Annotated[str | None, Option("NAME", "Only runs of this program.")] = None,
    waiting_for: Annotated[WaitKind | None, Option(help="Only runs that wait for this.")] = None,
    since: Annotated[
        str | None, Option("WHEN", "Only runs started since: 2h ago, or a date.")
    ] = None,
    until: Annotated[str | None, Option("WHEN", "Only runs started before.")] = None,
    limit: PageSize = 50,
    after: Annotated[str | None, Option("ID", "Start after this run: the next page.")] = None,
) -> int:
    """List runs, newest first."""
    earliest, latest = past_moment(since, "--since"), past_moment(until, "--until")
    found = invocation.stored(
        lambda client: client.list(
            status=status or (),
            workflow=workflow,
            waiting_for=waiting_for,
            since=earliest,
            until=latest,
            after=after,
            limit=limit + 1,
        )
    )
    invocation.print_list(found[:limit], runs.listing, "runs")
    if len(found) > limit:
        invocation.remark(f"there are more: add --after {found[limit - 1].id}")
    return exits.DONE


def show(
    invocation: Invocation,
    id: RunId,
    everything: Annotated[
        bool, Option(help="Show every step and log line, not just the latest.", flags=("--all",))
    ] = False,
) -> int:
    """Show a run: its status, what it needs next, its steps and its log."""
    invocation.require_store_for(id)
    with invocation.client() as client:
        report = client.get(id).report()
        info, history = report.info, report.history
        if invocation.json:
            invocation.out.write_json(asdict(info) | asdict(history))
            return exits.DONE
        situation = situation_of(client, info)
        children = infos(client, history.children[runs.latest(everything)])
        usage = _streamed_usage(client, history.steps)
    command_line = invocation.command_line
    invocation.out.write(
        runs.details(situation, history, children, usage, command_line, everything)
    )
    return exits.DONE


def _streamed_usage(
    client: "BlockingClient", every: Sequence["StepReport"]
) -> dict[str, dict[str, int]]:
    """The usage of each task that has no outcome to report it in, by the id of the task's run.

    Such a task was cancelled, lost a race, or is still under way. It streams its total so far after
    each of the model's replies, so the last of those chunks has all that it used.
    """
    found = {}
    for step in every:
        if step.op not in steps.MODEL_OPS or step.status == "completed":
            continue
        if step.run is None or steps.reported_usage(step):
            continue
        with suppress(NotFound):  # The task's run is yet to start, or has been pruned.
            phases = client.get(step.run).report().history.steps
            chunks = (chunk for phase in phases for a in phase.attempts for chunk in a.progress)
            for chunk in chunks:
                if isinstance(chunk, dict) and "usage" in chunk:
                    found[step.run] = chunk["usage"]
    return found
