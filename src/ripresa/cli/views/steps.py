"""A run's steps as tables: the steps themselves, attempts and decisions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ripresa.cli.terminal import Line, Span
from ripresa.cli.views.layout import (
    columns,
    duration,
    mark,
    moment,
    paragraph,
    preview,
    shortened,
)
from ripresa.protocol.operations import OPERATIONS

if TYPE_CHECKING:
    from ripresa.core.run.report import RunInfo, StepReport

_ARGUMENT_CHARS = 28
_ATTEMPTS = 10
_TRACEBACKS = 3


def table(steps: Sequence["StepReport"], now: float) -> list[Line]:
    return columns([_row(step, now) for step in steps], "  ")


def numbered_table(steps: Sequence["StepReport"], numbers: range, now: float) -> list[Line]:
    """With the numbers that `fork --from` takes."""
    rows: list[list[Span]] = [
        [(str(number).rjust(len(str(numbers[-1]))), "dim"), *_row(step, now)]
        for number, step in zip(numbers, steps, strict=True)
    ]
    return columns(rows, "  ")


def attempts(steps: Sequence["StepReport"], now: float) -> list[Line]:
    """A row for each attempt of the steps that took more than one."""
    rows: list[list[Span]] = [
        [
            f"{_name(step)} #{each.number}",
            (moment(each.started_at), "dim"),
            (duration((each.ended_at or now) - each.started_at).rjust(5), "dim"),
            shortened(str(each.error or each.outcome), 60),
        ]
        for step in steps
        if len(step.attempts) > 1
        for each in step.attempts[-_ATTEMPTS:]
    ]
    return columns(rows, "  ")


def tracebacks(info: "RunInfo", steps: Sequence["StepReport"], everything: bool) -> list[Line]:
    """Each different traceback once, under the last attempt that had it. The run's own is last."""
    errors = [
        (f"{_name(step)} #{each.number}", each.error) for step in steps for each in step.attempts
    ]
    errors += [(_name(step), step.error) for step in steps if not step.attempts]
    titles = {error.traceback: title for title, error in errors if error and error.traceback}
    if info.error and (own := info.error.traceback):
        titles[own] = titles.pop(own, "the run")
    shown = list(titles.items())[None if everything else -_TRACEBACKS :]
    lines: list[Line] = []
    if left_out := len(titles) - len(shown):
        lines.append([(f"  … {left_out:,} earlier; --all shows them", "dim")])
    for text, title in shown:
        lines += [[(f"  {title}", "red")], *paragraph("    ", text)]
    return lines


def decisions(steps: Sequence["StepReport"]) -> list[Line]:
    rows: list[list[Span]] = []
    for step in steps:
        if decision := step.decision:
            status, verb = (
                ("completed", "approved") if decision.approved else ("failed", "rejected")
            )
            verdict = mark(status, f"{verb} by {decision.by}")
            when, note = moment(decision.at), shortened(decision.note, 200)
            rows.append([verdict, (when, "dim"), _name(step), (step.place, "dim"), note])
    return columns(rows, "  ")


def _name(step: "StepReport") -> str:
    return shortened(step.target if step.op == "call" else f"{step.op} {step.target}".rstrip(), 40)


def _row(step: "StepReport", now: float) -> list[Span]:
    elapsed = duration((step.ended_at or now) - step.requested_at)
    return [
        mark(step.status, _name(step)),
        _arguments(step),
        (elapsed.rjust(5), "dim"),
        (step.place, "dim"),
        _note(step, now),
    ]


def _arguments(step: "StepReport") -> str:
    if step.op in ("call_entity", "signal_entity") and isinstance(step.input, dict):
        return shortened(f"{step.input.get('key')} {step.input.get('operation')}", _ARGUMENT_CHARS)
    given = step.input
    if isinstance(given, dict) and (kind := OPERATIONS.get(step.op)):
        # The target is in the step's name, and a payload says more than the options around it.
        given = {name: each for name, each in given.items() if each != step.target}
        if kind.payload:
            given = step.input.get(kind.payload)
    if not isinstance(given, dict):
        return "" if given is None else preview(given, _ARGUMENT_CHARS)
    return shortened(
        " ".join(f"{key}={preview(each, _ARGUMENT_CHARS)}" for key, each in given.items()),
        _ARGUMENT_CHARS,
    )


def _note(step: "StepReport", now: float) -> Span:
    attempts = step.attempts
    notes = [f"attempt {len(attempts)}"] if len(attempts) > 1 else []
    if any(attempt.outcome == "cut" for attempt in attempts):
        notes.append("after a crash")
    if step.status == "waiting" and step.due_at is not None:
        when = f"in {duration(step.due_at - now)}" if step.due_at > now else "now"
        notes.append(f"{'retry' if attempts else 'due'} {when}")
    if step.retried:
        notes.append("retried")
    if step.copied:
        notes.append("copied")
    if step.status == "running" and attempts and attempts[-1].last_progress is not None:
        notes.append(preview(attempts[-1].last_progress, 40))
    if error := step.error or (attempts[-1].error if attempts else None):
        notes.append(shortened(str(error), 60))
    return ", ".join(notes), "red" if step.error else "yellow"
