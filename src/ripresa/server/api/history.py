"""Routes that read what a run has done."""

from collections import Counter, defaultdict
from operator import attrgetter

from ripresa.core.run.report import StepStatus
from ripresa.server import events, history_models
from ripresa.server.responses import EventStream
from ripresa.server.routing import HttpCall, Routes

_LISTED = 1000

routes = Routes()


@routes.get("/v1/runs/{id}/summary", "read")
async def summary(call: HttpCall, id: str) -> history_models.Summary:
    """A run's params and children, and its steps counted by call site and status."""
    report = await call.service.report(id)
    history = report.history
    places: defaultdict[tuple[str, str, str], dict[StepStatus, int]] = defaultdict(dict)
    counts = Counter(map(attrgetter("place", "op", "target", "status"), history.steps))
    for (place, op, target, status), count in counts.items():
        places[place, op, target][status] = count
    retried = Counter(
        (step.place, step.op, step.target)
        for step in history.steps
        if step.retried and step.status == "failed"
    )
    return history_models.Summary(
        report.info,
        history.source,
        history.params,
        len(history.steps),
        len(history.logs),
        [history_models.PlaceCount(*site, each, retried[site]) for site, each in places.items()],
        history.unread_signals[:_LISTED],
        history.children[-_LISTED:],
        await call.service.approvals.of(report.info),
        history.forked_from,
    )


@routes.get("/v1/runs/{id}/steps", "read")
async def steps(
    call: HttpCall, id: str, query: history_models.StepQuery
) -> history_models.StepPage:
    """A page of a run's steps, oldest first. A negative offset counts from the end."""
    every = (await call.service.report(id)).history.steps
    numbers: range | list[int] = range(len(every))
    if query.status:
        numbers = [n for n in numbers if every[n].status in query.status]
    for field in ("place", "op", "target"):
        if (wanted := getattr(query, field)) is not None:
            numbers = [n for n in numbers if getattr(every[n], field) == wanted]
    page = _page(query, len(numbers))
    chosen = list(numbers[page])
    return history_models.StepPage([every[n] for n in chosen], chosen, page.start, len(numbers))


@routes.get("/v1/runs/{id}/logs", "read")
async def logs(call: HttpCall, id: str, query: history_models.PageQuery) -> history_models.LogPage:
    """A page of a run's log, oldest first. A negative offset counts from the end."""
    lines = (await call.service.report(id)).history.logs
    page = _page(query, len(lines))
    return history_models.LogPage(lines[page], page.start, len(lines))


@routes.get("/v1/runs/{id}/events", "read")
async def follow(call: HttpCall, id: str, query: history_models.EventQuery) -> EventStream:
    """Server-sent events of a run's steps, logs, progress and status, until it ends or halts.

    To resume, give the last event's id as the header `Last-Event-ID`, or as `after`. With
    `after=now`, what has happened so far is left out.
    """
    after = call.request.headers.get("last-event-id") or query.after
    marks = None if after == "now" else events.marks_of(after)
    return EventStream(events.stream(call, await call.runtime.get(id), marks))


def _page(query: history_models.PageQuery, total: int) -> slice:
    start = max(total + query.offset, 0) if query.offset < 0 else query.offset
    return slice(start, start + query.limit)
