"""What a run waits for, and the commands that supply it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ripresa.cli.situation import Situation
from ripresa.cli.suggestions import CommandLine
from ripresa.cli.terminal import Line
from ripresa.cli.views.layout import advice, duration, shortened
from ripresa.protocol.instances import NO_WORKER, Wait

if TYPE_CHECKING:
    from ripresa import RunInfo

_WAITS = 5
_INPUTS = ("signal", "request", "approval")


def is_resumable(info: "RunInfo") -> bool:
    return info.status in ("pending", "running", "waiting") and info.tier != "none"


def wait_text(wait: Wait, now: float) -> str:
    due = f"in {duration(wait.until - now)}" if wait.until and wait.until > now else "now"
    deadline = f" (times out {due})" if wait.until else ""
    match wait.kind:
        case "timer":
            return f"a timer, due {due}"
        case "worker" if wait.detail == NO_WORKER:
            return f"a worker that offers {wait.name or 'it'} (none is live)"
        case "worker" if wait.name:
            return f"an app that has {wait.name} ({wait.detail})"
        case "worker":
            return "a process to drive it"
        case "repair":
            return "repair"
        case "approval":
            subject = f" of {wait.name}" if wait.name else ""
            reason = f": {shortened(wait.detail, 300)}" if wait.detail else ""
            return f"approval {wait.id}{subject}{reason}{deadline}"
        case "child":
            return f"run {wait.id}{deadline}"
        case "retry":
            text = f"a retry of {wait.name}, due {due}"
        case _:
            text = f"{wait.kind} {wait.name}{deadline}"
    return f"{text} (after {wait.detail.splitlines()[0]})" if wait.detail else text


def next_steps(situation: Situation, command_line: CommandLine, now: float) -> Iterator[Line]:
    info = situation.info
    # A descendant's waits are listed only if the user has to act on them.
    waits = [(info, wait) for wait in _causes(situation, info)] + [
        (run, wait)
        for run in situation.awaited
        for wait in _causes(situation, run)
        if _is_due(wait)
    ]
    told = {(run.id, wait_text(wait, now)): wait for run, wait in waits}
    for (id, text), wait in list(told.items())[:_WAITS]:
        yield [("  waiting for " if id == info.id else f"  run {id} waits for ", "dim"), text]
        yield from _supplies(id, wait, command_line)
    if len(told) > _WAITS:
        yield [("  and more", "dim")]

    if situation.can_retry:
        yield advice("to go on from where it failed", command_line("retry", info.id))
    if command_line.is_remote:
        return
    if any(wait.kind == "worker" and wait.detail == NO_WORKER for _, wait in waits):
        yield advice("start one", command_line("worker", app="APP"))
        yield advice("or drive only this run", command_line("resume", info.id, app="APP"))
    elif any(wait.kind == "worker" and wait.name for _, wait in waits):
        yield advice("if no worker has that app", command_line("resume", info.id, app="APP"))
    elif any(_needs_driving(run, now) for run in (info, *situation.awaited)):
        yield undriven(info, command_line)


def undriven(info: "RunInfo", command_line: CommandLine) -> Line:
    return advice("if no worker is up", command_line("resume", info.id))


def _causes(situation: Situation, run: "RunInfo") -> Iterator[Wait]:
    """A run's waits. One for an entity that no worker can serve is followed by the entity's own."""
    for wait in run.waiting_for:
        yield wait
        if wait.kind == "entity" and wait.name in situation.unserved:
            yield situation.unserved[wait.name]


def _is_due(wait: Wait) -> bool:
    return wait.kind in (*_INPUTS, "repair") or (wait.kind == "worker" and bool(wait.name))


def _needs_driving(info: "RunInfo", now: float) -> bool:
    return is_resumable(info) and any(
        wait.kind not in (*_INPUTS, "child") or (wait.until is not None and wait.until <= now)
        for wait in info.waiting_for
    )


def _supplies(id: str, wait: Wait, command_line: CommandLine) -> Iterator[Line]:
    # A program chooses its signals' names, and one must not read as an option.
    name = ["--", wait.name] if wait.name.startswith("-") else [wait.name]
    commands = {
        "signal": {"send it": ["signal", id, *name, "JSON"]},
        "request": {"send it": ["ask", id, *name, "JSON"]},
        "approval": {
            "approve": ["approve", id, "--approval", wait.id],
            "or reject": ["reject", id, "--approval", wait.id],
        },
        "repair": {
            "once the cause is gone": ["retry", id],
            "or first change its program": ["upgrade", "FILE", id],
        },
    }
    if (wait.kind, wait.name) == ("repair", "Restored"):
        commands["repair"] = {
            "if the step has not happened": ["retry", id],
            "if it has": ["cancel", id],
        }
    for purpose, words in commands.get(wait.kind, {}).items():
        yield ["  ", *advice(purpose, command_line(*words))]
