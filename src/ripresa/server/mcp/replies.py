"""Runs and diagnostics, shortened to what an agent can read."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from ripresa.core.run.report import ErrorInfo, RunReport, StepReport
from ripresa.protocol.artifact import Artifact, Diagnostic
from ripresa.server.mcp.requests import FollowTool

T = TypeVar("T")

LISTED = 20
_FAILURES = 5
_RESULT_CHARS = 20_000
_ERROR_CHARS = 2000
_ITEM_CHARS = 300


def verdict(artifact: Artifact, found: Sequence[Diagnostic]) -> dict[str, Any]:
    errors_first = sorted(found, key=lambda each: each.severity != "error")
    manifest = msgspec.structs.asdict(artifact.manifest).items()
    return {
        "ok": all(each.severity != "error" for each in found),
        "diagnostics": [_diagnostic(each) for each in errors_first[:LISTED]],
        "diagnostic_count": len(found),
        "manifest": {name: _clip(names, _ERROR_CHARS) for name, names in manifest if names},
    }


def progress(report: RunReport, request: FollowTool) -> dict[str, Any]:
    info, history = report.info, report.history
    found: dict[str, Any] = {"id": info.id, "status": info.status}
    if info.status == "completed":
        found |= _result(info.result, request.result_from)
    waits = [msgspec.to_builtins(each) for each in info.waiting_for]
    first = _first_shown(history.steps, request.steps_from)
    not_shown = history.steps[:first] + history.steps[first + LISTED :]
    failed_elsewhere = [each for each in not_shown if each.status == "failed"]
    parts = {
        "error": _error(info.error, _ERROR_CHARS),
        "waiting_for": [{key: _clip(value) for key, value in each.items()} for each in waits],
        "phase": _clip(info.phase) or None,
        "custom_status": _clip(info.custom_status, _ERROR_CHARS),
        "steps": _window(history.steps, request.steps_from, _step),
        "other_failed_steps": [_step(each) for each in failed_elsewhere[-_FAILURES:]],
        "logs": _window(history.logs, request.logs_from, lambda line: _clip(line.text)),
        "unread_signals": [each.name for each in history.unread_signals[:LISTED]],
    }
    return found | {name: part for name, part in parts.items() if part not in (None, [])}


def _diagnostic(found: Diagnostic) -> dict[str, Any]:
    names = ("severity", "code", "line", "column", "message", "fix")
    return {name: _clip(getattr(found, name), _ERROR_CHARS) for name in names}


def _result(result: Any, start: int) -> dict[str, Any]:
    text, end = msgspec.json.encode(result).decode(), start + _RESULT_CHARS
    if len(text) <= _RESULT_CHARS:
        return {"result": result}
    part = {"json": text[start:end], "from": start, "total": len(text)}
    return {"result_part": part | ({"next": end} if end < len(text) else {})}


def _first_shown(items: Sequence[object], asked: int | None) -> int:
    return max(len(items) - LISTED, 0) if asked is None else asked


def _window(items: Sequence[T], asked: int | None, show: Callable[[T], Any]) -> Any:
    start = _first_shown(items, asked)
    shown = [show(each) for each in items[start : start + LISTED]]
    return {"total": len(items), "from": start, "items": shown} if items else None


def _step(step: StepReport) -> dict[str, Any]:
    """A step without its result, since a program returns what its author should see."""
    found = {
        "op": step.op,
        "target": _clip(step.target),
        "place": _clip(step.place),
        "status": step.status,
        "attempts": len(step.attempts),
        "error": _error(step.error, _ITEM_CHARS),
        "input": step.status == "failed" and _clip(step.input),
    }
    return {name: value for name, value in found.items() if value}


def _error(error: ErrorInfo | None, most: int) -> dict[str, Any] | None:
    if error is None:
        return None
    parts = {name: getattr(error, name) for name in ("type", "message", "place", "data")}
    return {name: _clip(part, most) for name, part in parts.items() if part not in (None, "")}


def _clip(value: Any, most: int = _ITEM_CHARS) -> Any:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return value if len(text) <= most else f"{text[:most]}… (cut from {len(text):,} characters)"
