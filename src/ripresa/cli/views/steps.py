"""Steps, a row each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ripresa.cli.terminal import Line, Span
from ripresa.cli.views.layout import columns, duration, mark, preview, shortened

if TYPE_CHECKING:
    from ripresa.core.run.report import StepReport

_ARGUMENT_CHARS = 28


def table(steps: Sequence["StepReport"], now: float) -> list[Line]:
    return columns([_row(step, now) for step in steps], "  ")


def _row(step: "StepReport", now: float) -> list[Span]:
    name = step.target if step.op == "call" else f"{step.op} {step.target}".rstrip()
    elapsed = duration((step.ended_at or now) - step.requested_at)
    return [
        mark(step.status, shortened(name, 40)),
        _arguments(step),
        (elapsed.rjust(5), "dim"),
        (step.place, "dim"),
        _note(step, now),
    ]


def _arguments(step: "StepReport") -> str:
    given = step.input
    if step.op == "call" and isinstance(given, dict):
        given = given.get("args")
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
        notes.append(f"{'retry' if attempts else 'due'} in {duration(step.due_at - now)}")
    if step.status == "running" and attempts and attempts[-1].progress:
        notes.append(preview(attempts[-1].progress[-1], 40))
    if error := step.error or (attempts[-1].error if attempts else None):
        notes.append(shortened(str(error), 60))
    return ", ".join(notes), "red" if step.error else "yellow"
