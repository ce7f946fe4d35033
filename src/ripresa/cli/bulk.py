"""What `cancel` and `retry` do when they are given filters in place of a run's id."""

from typing import TYPE_CHECKING, Literal

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import triage
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from ripresa.client.finding import FilterKeywords


def require_one_choice(id: str | None, chosen: "FilterKeywords", dry_run: bool) -> None:
    has_filter = any(value is not None for value in chosen.values())
    if has_filter and id is not None:
        raise Refused("give either a run's id or filters, not both")
    if dry_run and id is not None:
        raise Refused("--dry-run goes with filters, not with a run's id")
    if not has_filter and id is None:
        raise Refused("give a run's id, or filters such as --workflow NAME or --label NAME=VALUE")


def act(
    invocation: Invocation,
    verb: Literal["cancel", "retry"],
    chosen: "FilterKeywords",
    dry_run: bool,
    force: bool = False,
) -> int:
    """The runs are left to the workers, since there may be too many to drive here."""
    invocation.require_store("there are no runs")
    # A retry is first tried as a replay, which needs the packages and machines of the app.
    with invocation.client(invocation.app if verb == "retry" else None) as client:
        if verb == "retry":
            report = client.retry(dry_run=dry_run, **chosen)
        else:
            report = client.cancel(force=force, dry_run=dry_run, **chosen)
    invocation.print(report, triage.bulk(verb, report, invocation.command_line))
    return exits.FAILED if report.refused else exits.DONE
