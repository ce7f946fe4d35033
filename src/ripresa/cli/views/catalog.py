"""What a store holds besides runs: workflows, schedules, entities, reviews and workers."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from ripresa.cli.terminal import Line, Span
from ripresa.cli.views.layout import (
    columns,
    count,
    done,
    duration,
    facts,
    mark,
    moment,
    paragraph,
    shortened,
    table,
)
from ripresa.cli.views.needs import wait_text

if TYPE_CHECKING:
    from ripresa import EntityInfo, Misfit, Publication, ScheduleInfo, Version, WorkerInfo
    from ripresa.protocol.reviews import Review

_LISTED = 20
_SEVERITIES = {"error": "red", "warning": "yellow", "info": "dim"}


def publication(outcome: "Publication") -> Iterator[Line]:
    name = f"{outcome.name}@{outcome.version}"
    if not outcome.new:
        yield [f"{name} has this source already; nothing changed"]
        return
    yield done(f"published {name}")
    changes = (("+", "green", outcome.added), ("-", "red", outcome.removed))
    rows: list[list[Span]] = [
        [(f"{sign} {section}", style), ", ".join(names)]
        for sign, style, sections in changes
        for section, names in sections.items()
    ]
    yield from columns(rows, "  ")
    if not rows and outcome.version > 1:
        yield [(f"  the manifest is the same as in version {outcome.version - 1}", "dim")]


def versions(found: Sequence["Version"]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            (f"{each.name}@{each.version}", "bold"),
            moment(each.published_at),
            each.source[:12],
            (shortened(", ".join(each.manifest.capabilities), 60), "dim"),
        ]
        for each in found
    ]
    return table(("WORKFLOW", "PUBLISHED", "SOURCE", "CAPABILITIES"), rows)


def next_tick(schedule: "ScheduleInfo") -> str:
    if schedule.next_at is None:
        return "paused" if schedule.paused else "never"
    wait = schedule.next_at - time.time()
    return f"{moment(schedule.next_at)} ({f'in {duration(wait)}' if wait > 0 else 'overdue'})"


def schedules(found: Sequence["ScheduleInfo"]) -> list[Line]:
    rows: list[list[Span]] = []
    for each in found:
        notes = [f"{each.skipped:,} skipped" if each.skipped else "", shortened(each.error, 60)]
        notes += [f"{each.backfill:,} to catch up on"] if each.backfill else []
        notes += ["declared in the app"] if each.declared else []
        note = ", ".join(filter(None, notes))
        when = f"{each.cron} {each.timezone}"
        last = each.last_run or "-"
        rows.append([(each.name, "bold"), each.workflow, when, next_tick(each), last, note])
    return table(("NAME", "WORKFLOW", "CRON", "NEXT", "LAST RUN", ""), rows)


def entity_note(info: "EntityInfo") -> str:
    notes = [
        f"locked by run {wait.name}"
        if wait.kind == "lock"
        else f"waiting for {wait_text(wait, time.time())}"
        for wait in info.waiting_for[:1]
    ]
    notes += [f"a signal failed: {info.error}"] if info.error else []
    return "; ".join(notes)


def entities(found: Sequence["EntityInfo"]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            each.name,
            (each.key, "bold"),
            moment(each.updated_at),
            (shortened(entity_note(each), 100), "dim"),
        ]
        for each in found
    ]
    return table(("ENTITY", "KEY", "UPDATED", ""), rows)


def misfits(found: Sequence["Misfit"]) -> Iterator[Line]:
    """A deploy tends to affect many runs in the same way, so each problem is listed once."""
    affected: dict[str, list[str]] = {}
    for each in found:
        for problem in each.problems:
            affected.setdefault(problem, []).append(f"{each.kind} {each.id}")
    for problem, names in affected.items():
        yield from paragraph(("✗ ", "red"), problem)
        yield from (["  ", name] for name in names[:_LISTED])
        if len(names) > _LISTED:
            yield [(f"  and {count(len(names) - _LISTED, 'other')}; --json lists all", "dim")]
    if not found:
        yield done("the app fits every unfinished run and every stored entity")


def reviews(sha: str, found: Sequence["Review"]) -> Iterator[Line]:
    yield [("commit ", "dim"), (sha, "bold")]
    for review in found:
        verdict = ("completed", "approved") if review.approved else ("failed", "not approved")
        origin = f" · run {review.run_id} · {moment(review.at)}"
        yield [mark(*verdict), f" by {review.role or 'the built-in rules'}", (origin, "dim")]
        for each in review.findings:
            place = ":".join(str(part) for part in (each.file, each.line) if part)
            text = f"{place}: {each.message}" if place else each.message
            yield from paragraph((f"  {each.severity}: ", _SEVERITIES[each.severity]), text)


def workers(found: Sequence["WorkerInfo"]) -> list[Line]:
    rows: list[list[Span]] = []
    for each in found:
        names = [name for section in astuple(each.offers) for name in section]
        rows.append(
            [
                (each.id, "bold"),
                each.host,
                str(each.pid),
                duration(max(time.time() - each.started_at, 0)),
                each.version,
                each.app_version,
                f"{each.load.steps:,}",
                f"{each.load.instances:,}",
                (shortened(", ".join(names), 100) or "-", "dim"),
            ]
        )
    heading = ("WORKER", "HOST", "PID", "UP", "RIPRESA", "APP", "STEPS", "INSTANCES", "OFFERS")
    return table(heading, rows)


def service(store: str, offered: Mapping[str, Sequence[str]]) -> Iterator[Line]:
    yield [("● serving ", "cyan"), (store, "bold"), (" · Ctrl-C to stop", "dim")]
    yield from facts({name: shortened(", ".join(each), 400) for name, each in offered.items()})
