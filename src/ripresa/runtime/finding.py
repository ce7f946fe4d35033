"""Finding runs: by the store's indexes, then by what their heads say, and then by text."""

import asyncio
import math
from collections import Counter
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, get_args

from ripresa.client import bulk
from ripresa.client.arguments import checked_text, some_of
from ripresa.client.finding import (
    BulkReport,
    CancelRuns,
    CountProblems,
    ListRuns,
    ProblemGroup,
    ProblemKind,
    Problems,
    RetryRuns,
    RunFilter,
    RunPage,
    cursor_at,
)
from ripresa.core.run.report import RunInfo
from ripresa.protocol.checkpoints import builtin_handler
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import Head, Status, WaitKind, name_of
from ripresa.protocol.labels import parsed_labels
from ripresa.runtime.listing import pages
from ripresa.runtime.local import HANDLERS, Local, handles
from ripresa.runtime.searching import TextSearch
from ripresa.runtime.upkeep import fail_abandoned_transients
from ripresa.runtime.waiting import current_head, head_of, run_key
from ripresa.store.contract import Query, StoredInstance
from ripresa.worker.worker import Worker

# One request of `search` stops after this many runs, bytes of their journals, or seconds.
SCANNED_RUNS = 5000
SCANNED_BYTES = 64 << 20
SCANNED_SECONDS = 10.0
# `problems` counts up to this many runs of each kind, and gives the largest groups.
COUNTED_RUNS = 10_000
LISTED_GROUPS = 200

_READS_AT_ONCE = 16
_MESSAGE_CHARS = 300
_WITH_ERRORS: tuple[Status, ...] = ("failed", "halted")
_PROBLEMS: dict[ProblemKind, RunFilter[Any]] = {
    "failed": RunFilter(status=("failed",)),
    "halted": RunFilter(status=("halted",)),
    "stuck": RunFilter(status=("waiting", "running"), waiting_for="worker"),
}


@handles(ListRuns)
async def list_runs(local: Local, request: ListRuns) -> RunPage:
    worker, query = local.worker, query_of(request)
    search = None if request.search is None else TextSearch(worker.store, request.search)
    await fail_abandoned_transients(worker)
    if request.after is not None:
        query = replace(query, after=await _place_of(worker, request.after))
    found: list[StoredInstance] = []
    scanned, deadline = 0, worker.clock() + SCANNED_SECONDS
    # One run more than the limit shows whether there is another page.
    async with aclosing(pages(worker, query, first=request.limit + 1)) as listed:
        async for page in listed:
            size = _READS_AT_ONCE if search else len(page)
            for start in range(0, len(page), size):
                batch = page[start : start + size]
                hits = [each for each in batch if _suits(request, each.head)]
                if search:
                    matches = await asyncio.gather(*map(search.matches, hits))
                    hits = [each for each, does in zip(hits, matches, strict=True) if does]
                    scanned += len(batch)
                found += hits
                if len(found) > request.limit:
                    runs = _infos(found[: request.limit])
                    return RunPage(runs, runs[-1].id, scanned)
                if search and (
                    scanned >= SCANNED_RUNS
                    or search.bytes_read >= SCANNED_BYTES
                    or worker.clock() >= deadline
                ):
                    id, at = name_of(batch[-1].key), batch[-1].head.created_at
                    return RunPage(_infos(found), cursor_at(id, at), scanned, at)
    return RunPage(_infos(found), None, scanned)


@handles(CancelRuns)
@handles(RetryRuns)
async def act_on_runs(local: Local, request: CancelRuns | RetryRuns) -> BulkReport:
    return await bulk.act(request, lambda each, *id: HANDLERS[type(each)](local, each, *id))


@handles(CountProblems)
async def count_problems(local: Local, request: CountProblems) -> Problems:
    worker = local.worker
    base = query_of(RunFilter(workflow=request.workflow, since=request.since, label=request.label))
    await fail_abandoned_transients(worker)
    sizes = Counter[tuple[ProblemKind, str, str]]()
    examples: dict[tuple[ProblemKind, str, str], tuple[str, str]] = {}
    counts = dict.fromkeys(_PROBLEMS, 0)
    capped: list[ProblemKind] = []
    for kind, chosen in _PROBLEMS.items():
        query = replace(base, statuses=chosen.status, waiting_for=chosen.waiting_for)
        seen = 0
        async with aclosing(pages(worker, query)) as listed:
            async for page in listed:
                for each in page[: COUNTED_RUNS - seen]:
                    if trouble := _trouble(each.head):
                        group = (kind, each.head.name, trouble[0])
                        counts[kind] += 1
                        sizes[group] += 1
                        examples.setdefault(group, (name_of(each.key), trouble[1]))
                seen += len(page)
                if seen > COUNTED_RUNS:
                    capped.append(kind)
                    break
    largest = sizes.most_common(LISTED_GROUPS)
    return Problems(
        [ProblemGroup(*it, size, *examples[it]) for it, size in largest], counts, capped
    )


def query_of(chosen: RunFilter[Any]) -> Query:
    """The part of a filter that the store's indexes serve. It raises `Refused` for a bad filter."""
    some_of(chosen.status, get_args(Status), "status")
    if chosen.waiting_for is not None:
        some_of([chosen.waiting_for], get_args(WaitKind), "kind of wait")
    for name in ("workflow", "error", "search"):
        if (text := getattr(chosen, name)) is not None:
            checked_text(text, name, 200)
            if not (text.isprintable() and text.strip()):
                raise Refused(f"{name} must be printable text, not only spaces: {text!r:.60}")
    for name in ("since", "until"):
        moment = getattr(chosen, name)
        if moment is not None and (not isinstance(moment, int | float) or math.isnan(moment)):
            raise Refused(f"{name} must be in seconds since 1970, and is {moment!r:.60}")
    return Query(
        kind="run",
        statuses=chosen.status or (() if chosen.error is None else _WITH_ERRORS),
        name=chosen.workflow,
        waiting_for=chosen.waiting_for,
        labels=parsed_labels(chosen.label, "label"),
        created_after=chosen.since,
        created_before=chosen.until,
    )


async def _place_of(worker: Worker, after: str) -> tuple[float, str]:
    """`after` is a run's id, or what `cursor_at` gave."""
    id, _, time = str(after).partition("/")
    with suppress(ValueError):
        if math.isfinite(created_at := float(time)):
            return created_at, run_key(id)
    return (await head_of(worker, after)).created_at, run_key(after)


def _suits(request: ListRuns, head: Head) -> bool:
    """Apply the filters that no index serves, since an encrypted store could not."""
    if not request.built_in and request.workflow is None and _is_built_in(head):
        return False
    return request.error is None or (head.error is not None and head.error.type == request.error)


def _is_built_in(head: Head) -> bool:
    return head.name.startswith(builtin_handler(""))


def _trouble(head: Head) -> tuple[str, str] | None:
    """A run's cause of trouble and its message, if it has any."""
    if head.error is not None:
        # The caller of a built-in run gets its error, and is the one to retry if it then fails.
        if head.status == "failed" and _is_built_in(head):
            return None
        return head.error.type, head.error.message[:_MESSAGE_CHARS]
    for wait in head.waiting_for:
        # A wait that names nothing is only for a worker to get round to the run.
        if wait.kind == "worker" and wait.name:
            return wait.name, wait.detail[:_MESSAGE_CHARS]
    return None


def _infos(found: list[StoredInstance]) -> list[RunInfo]:
    return [RunInfo.of(name_of(each.key), current_head(each)) for each in found]
