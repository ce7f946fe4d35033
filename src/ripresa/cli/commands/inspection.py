"""Commands that look at runs. They load no app, and create no store."""

from typing import TYPE_CHECKING, Annotated

from msgspec.structs import asdict

from ripresa.cli import exits, filters
from ripresa.cli.inputs import PageSize, RunId
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.cli.situation import infos, situation_of
from ripresa.cli.views import runs
from ripresa.cli.views.layout import count, moment

if TYPE_CHECKING:
    from ripresa import RunInfo


def list_runs(
    invocation: Invocation,
    status: filters.Statuses = None,
    workflow: filters.Workflow = None,
    waiting_for: filters.WaitingFor = None,
    since: filters.Since = None,
    until: filters.Until = None,
    label: filters.Labels = None,
    error: filters.Error = None,
    search: filters.Search = None,
    limit: PageSize = 50,
    after: Annotated[str | None, Option("ID", "Start after this run: the next page.")] = None,
    scan: Annotated[
        int, Option("N", "With --search, stop after about this many runs.", bounds=(1, 10**12))
    ] = 20_000,
) -> int:
    """List runs, newest first."""
    chosen = filters.given(status, workflow, waiting_for, since, until, label, error, search)
    found: list[RunInfo] = []
    scanned, note = 0, ""
    if invocation.has_store:
        with invocation.client() as client:
            while True:
                page = client.list(after=after, limit=limit - len(found), **chosen)
                found, scanned, after = found + page, scanned + page.scanned, page.next
                if after is None or len(found) == limit or scanned >= scan:
                    break
        if page.scanned_to is not None and len(found) < limit:
            reach = f"{count(scanned, 'run')}, back to {moment(page.scanned_to)}"
            note = f"searched {reach}; to go on, add --after {after}"
        elif after is not None:
            note = f"there are more: add --after {after}"
    invocation.print_list(found, runs.listing, "runs so far" if note else "runs")
    if note:
        invocation.remark(note)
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
        run = client.get(id)
        report, usage = run.report(), run.usage()
        info, history = report.info, report.history
        if invocation.json:
            invocation.out.write_json(asdict(info) | asdict(history) | {"usage": usage})
            return exits.DONE
        situation = situation_of(client, info)
        children = infos(client, history.children[runs.latest(everything)])
    command_line = invocation.command_line
    invocation.out.write(
        runs.details(situation, history, children, usage, command_line, everything)
    )
    return exits.DONE
