"""Runs: in a list, in full, and as a command leaves them."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ripresa.cli.terminal import Line, Span
from ripresa.cli.views import steps
from ripresa.cli.views.layout import (
    columns,
    count,
    duration,
    mark,
    moment,
    paragraph,
    preview,
    shortened,
)
from ripresa.protocol.instances import FINISHED, Wait

if TYPE_CHECKING:
    from ripresa import RunInfo, RunReport

# Turns words into a command that the user can paste.
CommandLine: TypeAlias = Callable[..., str]

_LATEST = 40
_WAITS = 5
_FRAMES = 8
_PROFILES = {"none": "transient, no recovery", "replay": "durable, by replay"}


def title(info: "RunInfo") -> Line:
    return [(info.workflow, "bold"), (" · run ", "dim"), info.id]


def wait_text(wait: Wait, now: float) -> str:
    due = f"in {duration(wait.until - now)}" if wait.until and wait.until > now else "now"
    match wait.kind:
        case "timer":
            return f"a timer, due {due}"
        case "worker":
            return f"an app that has {wait.name}" if wait.name else "a process to drive it"
        case "retry":
            text = f"a retry of {wait.name}, due {due}"
        case _:
            text = f"{wait.kind} {wait.name}"
    return f"{text} (after {wait.detail})" if wait.detail else text


def outcome(info: "RunInfo", command_line: CommandLine) -> Iterator[Line]:
    """The status, with its cause or with what the run needs next."""
    now = time.time()
    elapsed = duration((info.updated_at if info.status in FINISHED else now) - info.created_at)
    yield [
        mark(info.status, info.status),
        (f" · {count(info.step_count, 'step')} · {elapsed}", "dim"),
    ]
    if info.error is not None:
        yield from paragraph("  ", str(info.error), "bold")
        if len(trace := info.error.trace) > 1:
            yield from ([(f"    at {frame}", "dim")] for frame in trace[: -_FRAMES - 1 : -1])
    waits = list(dict.fromkeys(wait_text(wait, now) for wait in info.waiting_for))
    for text in waits[:_WAITS]:
        yield [("  waiting for ", "dim"), text]
    if len(waits) > _WAITS:
        yield [("  and more", "dim")]
    if is_resumable(info):
        lacking = any(wait.kind == "worker" and wait.name for wait in info.waiting_for)
        flags = {"app": "APP"} if lacking else {}
        yield _advice("if no process drives it", command_line("resume", info.id, **flags))


def interruption(info: "RunInfo", command_line: CommandLine) -> Iterator[Line]:
    yield [mark("waiting", "stopped"), (" · nothing is lost", "dim")]
    yield _advice("go on with", command_line("resume", info.id))


def is_resumable(info: "RunInfo") -> bool:
    return info.status in ("pending", "running", "waiting") and info.tier != "none"


def cancellation(info: "RunInfo", command_line: CommandLine) -> Iterator[Line]:
    if info.status == "cancelled":
        yield [mark("completed"), f" run {info.id} is cancelled"]
    elif info.status in FINISHED:
        yield [f"run {info.id} had already {info.status}; nothing changed"]
    else:
        yield [mark("completed"), f" run {info.id} will clean up and end"]
        if is_resumable(info):
            yield _advice("if no process drives it", command_line("resume", info.id))
        yield _advice("to skip the clean-up", command_line("cancel", info.id, "--force"))


def listing(found: Sequence["RunInfo"]) -> list[Line]:
    now = time.time()
    heading = ("ID", "WORKFLOW", "STATUS", "STEPS", "STARTED", "")
    rows: list[list[Span]] = [[(name, "dim") for name in heading]]
    for info in found:
        why = f"for {wait_text(info.waiting_for[0], now)}" if info.waiting_for else ""
        note = shortened(str(info.error or why), 60)
        status, started = mark(info.status, info.status), moment(info.created_at)
        step_count = f"{info.step_count:5,}"
        rows.append([(info.id, "bold"), info.workflow, status, step_count, started, (note, "dim")])
    return columns(rows)


def details(report: "RunReport", command_line: CommandLine, everything: bool) -> Iterator[Line]:
    info, history = report.info, report.history
    facts = {
        "started": moment(info.created_at),
        "profile": _PROFILES.get(info.tier, info.tier),
        "source": history.source[:12],
        "params": preview(history.params, 400),
        "phase": info.phase,
        "status": "" if info.custom_status is None else preview(info.custom_status, 400),
        "result": preview(info.result, 400) if info.status == "completed" else "",
    }
    yield title(info)
    yield from outcome(info, command_line)
    yield []
    yield from columns([[(name, "dim"), text] for name, text in facts.items() if text], "  ")

    latest = slice(None if everything else -_LATEST, None)
    if shown := history.steps[latest]:
        yield from _section("Steps", len(history.steps) - len(shown))
        yield from steps.table(shown, time.time())
    if logs := history.logs[latest]:
        yield from _section("Log", len(history.logs) - len(logs))
        for log in logs:
            yield from paragraph((f"  {moment(log.at)}  ", "dim"), log.text)


def _section(name: str, left_out: int) -> Iterator[Line]:
    yield []
    yield [(name, "bold")]
    if left_out:
        yield [(f"  … {left_out:,} earlier; --all shows them", "dim")]


def _advice(purpose: str, command: str) -> Line:
    return [(f"  {purpose}: ", "dim"), (command, "cyan")]
