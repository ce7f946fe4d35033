"""Commands that try runs against new source, and that clear old runs away."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from ripresa.cli import exits
from ripresa.cli.admission import admitting, require_no_errors
from ripresa.cli.inputs import ProgramOrName, duration_seconds, program_of
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.views import runs
from ripresa.cli.views.layout import count, done
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from ripresa import Artifact, BlockingClient, BlockingRun, ReplayReport

Ids = Annotated[
    list[str] | None,
    Argument("ID", "Default: every unfinished run of the workflow."),
]
Workflow = Annotated[
    str | None, Option("NAME", "Whose runs to take. Default: the program's own name.")
]


def replay(
    invocation: Invocation, program: ProgramOrName, ids: Ids = None, workflow: Workflow = None
) -> int:
    """Try stored runs against new source, with no effects."""

    def attempt(run: "BlockingRun", target: "Artifact | str") -> "ReplayReport":
        return run.replay(target)

    return _for_each_run(invocation, program, ids, workflow, attempt, "matches")


def upgrade(
    invocation: Invocation, program: ProgramOrName, ids: Ids = None, workflow: Workflow = None
) -> int:
    """Move the runs that match new source onto it."""
    from ripresa import ReplayReport

    def attempt(run: "BlockingRun", target: "Artifact | str") -> "ReplayReport":
        run.upgrade(target)
        return ReplayReport(run.id, True, None)

    return _for_each_run(invocation, program, ids, workflow, attempt, "is upgraded", runs_it=True)


def _for_each_run(
    invocation: Invocation,
    program: str,
    ids: list[str] | None,
    workflow: str | None,
    attempt: Callable[["BlockingRun", "Artifact | str"], "ReplayReport"],
    success: str,
    runs_it: bool = False,
) -> int:
    from ripresa import ErrorInfo, ReplayReport

    if ids and workflow:
        raise Refused("give either run ids or --workflow")
    invocation.require_store("there are no runs")
    chosen = program_of(program)
    workflow = workflow or (chosen.stem if isinstance(chosen, Path) else chosen.partition("@")[0])
    reports = []
    with admitting(invocation, chosen) as unopened, unopened as client:
        artifact = client.compile(chosen)
        # A published version is passed by name. As source it would lose the policies that it was
        # published under.
        target = chosen if isinstance(chosen, str) else artifact
        found = client.check(target) if runs_it else artifact.errors("durable")
        require_no_errors(artifact, found)
        # All are looked up first, so that a mistyped id changes nothing.
        for run in [client.get(id) for id in ids] if ids else _unfinished(client, workflow):
            try:
                report = attempt(run, target)
            except Refused as refusal:
                message = str(refusal).removeprefix(f"run {run.id} ")
                error = ErrorInfo(type(refusal).__name__, message, None, "", (), "")
                report = ReplayReport(run.id, False, error)
            reports.append(report)
            invocation.out.write([] if invocation.json else runs.trial(report, success))
    if invocation.json:
        invocation.out.write_json(reports)
    elif not reports:
        invocation.remark(f"{workflow} has no unfinished runs; name runs, or another --workflow")
    return exits.DONE if all(each.matches for each in reports) else exits.FAILED


def _unfinished(client: "BlockingClient", workflow: str) -> Iterator["BlockingRun"]:
    after = None
    while page := client.list(
        status=("pending", "running", "waiting", "halted"), workflow=workflow, after=after
    ):
        yield from (client.get(each.id) for each in page if each.tier == "replay")
        after = page[-1].id


def prune(
    invocation: Invocation,
    older_than: Annotated[str, Option("AGE", "How long ago they finished, as in 30d.")],
    status: Annotated[
        Literal["completed", "failed", "cancelled"] | None,
        Option(help="Only runs with this status."),
    ] = None,
    dry_run: Annotated[bool, Option(help="Only count them.")] = False,
) -> int:
    """Delete finished runs that no other run still needs."""
    age, number = duration_seconds(older_than, "--older-than"), 0
    if invocation.has_store:
        with invocation.client() as client:
            number = client.prune(age, status=status or (), dry_run=dry_run)
    what = count(number, f"{status or 'finished'} run")
    line = [f"would delete {what}"] if dry_run else done(f"deleted {what}")
    invocation.print({"runs": number, "dry_run": dry_run}, [line])
    return exits.DONE
