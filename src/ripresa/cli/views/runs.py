"""Runs: in a list, in full, and as a command leaves them."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ripresa.cli.situation import Situation
from ripresa.cli.suggestions import CommandLine
from ripresa.cli.terminal import Line, Span
from ripresa.cli.views import needs, steps, usage
from ripresa.cli.views.layout import (
    advice,
    columns,
    count,
    done,
    duration,
    facts,
    mark,
    moment,
    paragraph,
    preview,
    shortened,
    table,
)
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.run_options import DEFAULT_OPTIONS

if TYPE_CHECKING:
    from ripresa import ReplayReport, RunInfo, RunUsage, Source
    from ripresa.core.run.report import History, SignalReport

_LATEST = 40
_FRAMES = 8
_TIERS = {
    "none": "none: transient, with no recovery",
    "checkpoint": "checkpoint: recovers from its last saved phase",
    "replay": "replay: recovers by replaying its journal",
}


def title(info: "RunInfo") -> Line:
    return [(info.workflow, "bold"), (" · run ", "dim"), info.id]


def outcome(situation: Situation, command_line: CommandLine) -> Iterator[Line]:
    """The status, with its cause or with what the run needs next."""
    info, now = situation.info, time.time()
    elapsed = duration((info.updated_at if info.status in FINISHED else now) - info.created_at)
    yield [
        mark(info.status, _status(info)),
        (f" · {count(info.step_count, 'step')} · {elapsed}", "dim"),
    ]
    if info.error is not None:
        yield from paragraph("  ", str(info.error), "bold")
        if situation.source is not None:
            yield from _source_line(situation.source, info.error.place)
        if len(trace := info.error.trace) > 1:
            yield from ([(f"    at {frame}", "dim")] for frame in trace[: -_FRAMES - 1 : -1])
    yield from needs.next_steps(situation, command_line, now)


def interruption(info: "RunInfo", command_line: CommandLine) -> Iterator[Line]:
    fate = "the run goes on at the server" if command_line.is_remote else "nothing is lost"
    yield [mark("waiting", "stopped"), (f" · {fate}", "dim")]
    yield advice("go on with", command_line("resume", info.id))


def receipt(text: str, info: "RunInfo", command_line: CommandLine) -> Iterator[Line]:
    """Confirm that input is stored, and say so if nothing is driving the run to act on it."""
    yield done(text)
    if info.status == "pending" and not command_line.is_remote:
        yield needs.undriven(info, command_line)
    elif info.status == "halted":
        yield advice("the run is halted; see", command_line("show", info.id))


def cancellation(situation: Situation, command_line: CommandLine) -> Iterator[Line]:
    info = situation.info
    if info.status == "cancelled":
        yield done(f"run {info.id} is cancelled")
    elif info.status in FINISHED:
        yield [f"run {info.id} had already {info.status}; nothing changed"]
    else:
        yield done(f"run {info.id} will clean up and end")
        yield from needs.next_steps(situation, command_line, time.time())
        yield advice("to skip the clean-up", command_line("cancel", info.id, "--force"))


def trial(report: "ReplayReport", success: str) -> list[Line]:
    if report.error is None:
        return [done(f"{report.id} {success}")]
    first, *rest = paragraph("  ", f"{report.id}: {report.error}")
    return [[mark("failed"), " ", *first[1:]], *rest]


def listing(found: Sequence["RunInfo"]) -> list[Line]:
    now = time.time()
    rows: list[list[Span]] = []
    for info in found:
        why = f"for {needs.wait_text(info.waiting_for[0], now)}" if info.waiting_for else ""
        note = shortened(str(info.error or why), 60)
        status, started = mark(info.status, info.status), moment(info.created_at)
        step_count = f"{info.step_count:5,}"
        rows.append([(info.id, "bold"), info.workflow, status, step_count, started, (note, "dim")])
    return table(("ID", "WORKFLOW", "STATUS", "STEPS", "STARTED", ""), rows)


def latest(everything: bool) -> slice:
    return slice(None if everything else -_LATEST, None)


def details(
    situation: Situation,
    history: "History",
    children: Sequence["RunInfo"],
    used: "RunUsage",
    command_line: CommandLine,
    everything: bool,
) -> Iterator[Line]:
    info, now, shown = situation.info, time.time(), latest(everything)
    options = info.options or DEFAULT_OPTIONS
    fork, numbers = history.forked_from, range(len(history.steps))[shown]
    yield title(info)
    yield from outcome(situation, command_line)
    yield []
    yield from facts(
        {
            "started": moment(info.created_at),
            "owner": history.owner,
            "priority": str(options.priority or ""),
            "labels": ", ".join(f"{name}={value}" for name, value in options.labels.items()),
            "tier": _TIERS[info.tier],
            "source": history.source[:12],
            "parent": info.parent or "",
            "forked": f"from step {fork.step} ({fork.key}) of run {fork.run}" if fork else "",
            "continued": count(info.generation, "time") if info.generation else "",
            "params": preview(history.params, 400),
            "phase": info.phase,
            "status": "" if info.custom_status is None else preview(info.custom_status, 400),
            "result": preview(info.result, 400) if info.status == "completed" else "",
        }
    )

    numbered = steps.numbered_table(history.steps[shown], numbers, now)
    yield from _section("Steps", history.steps, shown, numbered)
    yield from _section("Attempts", (), shown, steps.attempts(history.steps[shown], now))
    yield from _section("Tracebacks", (), shown, steps.tracebacks(info, history.steps, everything))
    used = used if used.roles else usage.in_outcomes(history.steps)
    yield from _section("Usage", (), shown, usage.table(used))
    decided = [step for step in history.steps if step.decision]
    yield from _section("Approvals", decided, shown, steps.decisions(decided[shown]))
    rows = [[mark(each.status, each.id), each.workflow, _status(each)] for each in children]
    yield from _section("Children", history.children, shown, columns(rows, "  "))
    unread = history.unread_signals
    yield from _section(
        "Unread signals", unread, shown, columns([*map(_unread, unread[shown])], "  ")
    )
    logs = [
        line
        for log in history.logs[shown]
        for line in paragraph((f"  {moment(log.at)}  ", "dim"), log.text)
    ]
    yield from _section("Log", history.logs, shown, logs)


def _unread(signal: "SignalReport") -> list[Span]:
    name = f"{signal.name} (request)" if signal.is_request else signal.name
    return [(moment(signal.at), "dim"), name, preview(signal.payload, 60)]


def _status(info: "RunInfo") -> str:
    return f"{info.status}, being cancelled" if info.cancelling else info.status


def _source_line(source: "Source", place: str) -> Iterator[Line]:
    file, _, number = place.rpartition(":")
    if file in source.files and number.isdecimal() and len(number) < 10:
        for text in source.files[file].split("\n")[int(number) - 1 : int(number)]:
            yield [(f"    {number} │ ", "dim"), shortened(text.strip(), 100)]


def _section(name: str, whole: Sequence[object], shown: slice, lines: list[Line]) -> Iterator[Line]:
    if lines:
        yield []
        yield [(name, "bold")]
        if left_out := len(whole) - len(whole[shown]):
            yield [(f"  … {left_out:,} earlier; --all shows them", "dim")]
        yield from lines
