"""The options that choose runs, which `list`, `cancel` and `retry` share."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

from ripresa.cli.inputs import labels_of, past_moment
from ripresa.cli.parameters import Option
from ripresa.protocol.instances import Status, WaitKind

if TYPE_CHECKING:
    from ripresa.client.finding import FilterKeywords

Statuses: TypeAlias = Annotated[
    list[Status] | None, Option(help="Only runs with this status. Repeat it for more.")
]
Workflow: TypeAlias = Annotated[str | None, Option("NAME", "Only runs of this program.")]
WaitingFor: TypeAlias = Annotated[WaitKind | None, Option(help="Only runs that wait for this.")]
Since: TypeAlias = Annotated[
    str | None, Option("WHEN", "Only runs started since: 2h ago, or a date.")
]
Until: TypeAlias = Annotated[str | None, Option("WHEN", "Only runs started before.")]
Labels: TypeAlias = Annotated[
    list[str] | None, Option("NAME=VALUE", "Only runs with this label. Repeat it for more.")
]
Error: TypeAlias = Annotated[
    str | None, Option("TYPE", "Only runs that failed or halted with this type of error.")
]
Search: TypeAlias = Annotated[
    str | None, Option("TEXT", "Only runs with this text in their id, a label or their params.")
]


def given(
    status: list[Status] | None,
    workflow: str | None,
    waiting_for: WaitKind | None,
    since: str | None,
    until: str | None,
    label: list[str] | None,
    error: str | None,
    search: str | None,
) -> "FilterKeywords":
    """The client's keywords for these options."""
    return {
        "status": status or None,
        "workflow": workflow,
        "waiting_for": waiting_for,
        "since": past_moment(since, "--since"),
        "until": past_moment(until, "--until"),
        "labels": labels_of(label) or None,
        "error": error,
        "search": search,
    }
