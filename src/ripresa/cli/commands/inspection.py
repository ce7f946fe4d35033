"""Commands that look at the store. They load no app, and create no store."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import asdict

from ripresa.cli import exits
from ripresa.cli.inputs import RunId
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import runs
from ripresa.protocol.instances import Status

if TYPE_CHECKING:
    from ripresa import RunInfo, RunReport


def list_runs(
    invocation: Invocation,
    status: Annotated[Status | None, typer.Option(help="Only runs with this status.")] = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only runs of this program.")
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="At most this many.")
    ] = 50,
    after: Annotated[
        str | None, typer.Option(metavar="ID", help="Start after this run: the next page.")
    ] = None,
) -> int:
    """List runs, newest first."""

    async def search() -> "list[RunInfo]":
        async with invocation.runtime() as runtime:
            return await runtime.list(
                status=status or (), workflow=workflow, after=after, limit=limit + 1
            )

    found = asyncio.run(search()) if invocation.has_store else []
    page = found[:limit]
    if invocation.json:
        invocation.out.write_json(page)
    elif page:
        invocation.out.write(runs.listing(page))
    else:
        reason = "" if invocation.has_store else f": there is no store at {invocation.store}"
        invocation.err.write([[(f"no runs{reason}", "dim")]])
    if len(found) > limit:
        invocation.err.write([[(f"there are more: add --after {page[-1].id}", "dim")]])
    return exits.DONE


def show(
    invocation: Invocation,
    id: RunId,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every step and log line, not just the latest.")
    ] = False,
) -> int:
    """Show a run: its status, steps and log."""
    invocation.require_store_for(id)

    async def read() -> "RunReport":
        async with invocation.runtime() as runtime:
            return await (await runtime.get(id)).report()

    report = asyncio.run(read())
    if invocation.json:
        invocation.out.write_json(asdict(report.info) | asdict(report.history))
    else:
        invocation.out.write(runs.details(report, invocation.command_line, everything))
    return exits.DONE
