"""Cancelling and retrying the runs that a filter finds.

Each run gets the same request that it would get by itself, through `send`. A server passes a `send`
that first checks the token, so acting on many runs allows no more than acting on each.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import Any, get_args

from msgspec.structs import replace

from ripresa.client.arguments import some_of
from ripresa.client.finding import (
    BulkReport,
    CancelRuns,
    ListRuns,
    Refusal,
    RetryRuns,
    RunFilter,
    RunPage,
    cursor_at,
)
from ripresa.client.request import LARGEST_PAGE
from ripresa.client.run import Cancel, GetRun, Retry
from ripresa.core.run.report import RunInfo
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import FINISHED, Status

# It takes a request, and then the id of the run if the request is for one.
Send = Callable[..., Awaitable[Any]]

_AT_ONCE = 32
_UNFINISHED: list[Status] = [each for each in get_args(Status) if each not in FINISHED]
_REPAIRABLE: list[Status] = ["failed", "halted"]


async def act(request: CancelRuns | RetryRuns, send: Send) -> BulkReport:
    listing = _listing(request)
    page: RunPage = await send(listing)
    waves = [page.runs]
    if isinstance(request, CancelRuns):
        waves = await _parents_first(page.runs, listing, send)
    after = page.next
    if page.runs and after == page.runs[-1].id:  # Once that run has ended, it may not stay.
        after = cursor_at(after, page.runs[-1].created_at)
    report = BulkReport([], [], request.dry_run, after)

    async def refusal_of(run: RunInfo) -> Refusal | None:
        try:
            if isinstance(request, CancelRuns):
                await _cancel(run, request, send)
            else:
                # With its time, this cannot retry a later failure than the one that was found.
                await send(Retry(request.dry_run, run.updated_at), run.id)
        except Refused as error:
            return Refusal(run.id, str(error))
        return None

    for wave in waves:
        for start in range(0, len(wave), _AT_ONCE):
            batch = wave[start : start + _AT_ONCE]
            refusals = await asyncio.gather(*map(refusal_of, batch))
            report.refused.extend(filter(None, refusals))
            report.done.extend(run.id for run, no in zip(batch, refusals, strict=True) if not no)
    return report


def _listing(request: CancelRuns | RetryRuns) -> ListRuns:
    """The request for the runs to act on. Built-in runs are left to their callers."""
    is_cancel = isinstance(request, CancelRuns)
    verb, statuses = ("cancel", _UNFINISHED) if is_cancel else ("retry", _REPAIRABLE)
    fields = {name: getattr(request, name) for name in RunFilter.__struct_fields__}
    listing = ListRuns(**fields, built_in=False)
    if listing == ListRuns(after=request.after, limit=request.limit, built_in=False):
        raise Refused(
            f"give a filter that says which runs to {verb}; to {verb} every one, give each of the"
            f" statuses {', '.join(statuses)}"
        )
    some_of(request.status, statuses, f"status of a run to {verb}")
    return replace(listing, status=request.status or tuple(statuses))


async def _cancel(run: RunInfo, request: CancelRuns, send: Send) -> None:
    await send(Cancel(request.force, request.dry_run), run.id)
    if not request.dry_run:
        now: RunInfo = await send(GetRun(), run.id)
        if now.status in ("completed", "failed"):
            raise Refused(f"run {run.id} has {now.status}")


async def _parents_first(
    runs: Sequence[RunInfo], listing: ListRuns, send: Send
) -> list[list[RunInfo]]:
    """The runs by their depth, with those of their ancestors that a later page would have.

    If a child were cancelled first, its parent would get an error, and fail or go on to other work.
    """
    chosen = {run.id: run for run in runs}
    known: dict[str, RunInfo | None] = dict(chosen)
    depths: dict[str, int] = {}

    async def depth_of(id: str | None) -> int:
        if id is not None and id not in known:
            known[id] = run = await _info(id, send)
            if run is not None and await _is_found(run, listing, send):
                chosen[id] = run
        if id is None or (run := known[id]) is None:
            return 0
        if id not in depths:
            depths[id] = 0  # Ids can be used again, so a run may seem to be its own ancestor.
            depths[id] = await depth_of(run.parent) + 1
        return depths[id]

    for run in runs:
        await depth_of(run.id)
    ordered = sorted(chosen.values(), key=lambda run: depths[run.id])
    return [list(wave) for _, wave in groupby(ordered, key=lambda run: depths[run.id])]


async def _info(id: str, send: Send) -> RunInfo | None:
    try:
        info: RunInfo = await send(GetRun(), id)
    except NotFound:
        return None
    return info


async def _is_found(run: RunInfo, listing: ListRuns, send: Send) -> bool:
    """Whether the filter finds this run, which a listing of its moment of creation tells."""
    since = max(run.created_at, listing.since or 0)
    until = math.nextafter(run.created_at, math.inf)
    until = until if listing.until is None else min(until, listing.until)
    if run.status not in listing.status or since >= until:
        return False
    page = await send(replace(listing, since=since, until=until, after=None, limit=LARGEST_PAGE))
    return any(each.id == run.id for each in page.runs)
