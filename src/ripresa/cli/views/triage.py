"""Many runs at once: those in trouble, and what became of those that a filter chose."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ripresa.cli.suggestions import CommandLine
from ripresa.cli.terminal import Line, Span
from ripresa.cli.views.layout import advice, count, done, mark, paragraph, shortened, table

if TYPE_CHECKING:
    from ripresa.client.finding import BulkReport, Problems

_PAST = {"cancel": "cancelled", "retry": "retried"}


def bulk(verb: str, report: "BulkReport", command_line: CommandLine) -> Iterator[Line]:
    yield from ([f"  {id}"] for id in report.done)
    for refusal in report.refused:
        first, *rest = paragraph("  ", f"{refusal.id}: {refusal.reason}")
        yield from ([mark("failed"), " ", *first[1:]], *rest)
    runs = count(len(report.done), "run")
    refused = f"; {len(report.refused):,} refused" if report.refused else ""
    if not (report.done or report.refused):
        yield [f"no run to {verb} matches"]
    elif report.dry_run:
        yield [f"would {verb} {runs}{refused}"]
    else:
        yield done(f"{_PAST[verb]} {runs}{refused}")
        if report.done and not command_line.is_remote:
            yield advice("if no worker is up to go on with them", command_line("worker"))


def problems(found: "Problems") -> Iterator[Line]:
    rows: list[list[Span]] = [
        [
            f"{group.count:5,}",
            mark("waiting" if group.kind == "stuck" else group.kind, group.kind),
            group.workflow,
            (group.cause, "bold"),
            group.example,
            (shortened(group.message, 60), "dim"),
        ]
        for group in found.groups
    ]
    if not rows:
        yield ["no run has failed, halted or got stuck"]
        return
    yield from table(("RUNS", "STATE", "WORKFLOW", "CAUSE", "NEWEST", ""), rows)
    for kind in found.capped:
        yield [(f"only the newest {kind} runs were counted; narrow it with --since", "dim")]
