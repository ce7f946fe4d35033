"""The handlers of the requests in `client/run.py`. Most of them send the run a message."""

import getpass
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from ripresa.client import run as requests
from ripresa.client.arguments import checked, checked_text
from ripresa.client.checking import ProgramViews
from ripresa.client.request import Outcome
from ripresa.client.starting import SendSignal
from ripresa.core.run import repair, replay, summary
from ripresa.core.run.report import ErrorInfo, RunInfo
from ripresa.guests.errors import Evicted, Exhausted
from ripresa.protocol import messages, values
from ripresa.protocol.artifact import Artifact, Source
from ripresa.protocol.errors import Failure, NotFound, Refused
from ripresa.protocol.hostapi import Feed, Reaction
from ripresa.protocol.instances import Wait
from ripresa.protocol.journal import Entry, Forked, Started, decode_entry
from ripresa.runtime.asking import ask
from ripresa.runtime.local import Local, handles
from ripresa.runtime.waiting import head_of, info_of, run_key
from ripresa.worker import logs
from ripresa.worker.worker import Worker

T = TypeVar("T")

_NOTE_CHARS = 10_000


@handles(requests.GetRun)
async def get_run(local: Local, request: requests.GetRun, id: str) -> RunInfo:
    return await info_of(local.worker, id)


@handles(requests.Journal)
async def journal(local: Local, request: requests.Journal, id: str) -> requests.JournalPage:
    """The page is empty for a run that does not exist, such as a child that is yet to start."""
    key = run_key(id)
    page = await local.worker.store.read(key, request.after)
    rows = page.rows[: request.limit]
    return requests.JournalPage(
        entries=[_without_seed(decode_entry(data, key)) for _, data in rows],
        positions=[position for position, _ in rows],
        next=rows[-1][0] if rows else request.after,
        more=page.more or len(rows) < len(page.rows),
    )


@handles(requests.RunSource)
async def source(local: Local, request: requests.RunSource, id: str) -> Source | None:
    artifact = await _artifact_of(local.worker, id)
    return artifact.source if artifact else None


@handles(requests.RunProgram)
async def program(local: Local, request: requests.RunProgram, id: str) -> ProgramViews:
    artifact = await _artifact_of(local.worker, id)
    if artifact is None:
        return ProgramViews(None, None, ())
    views = await local.params.views(local.worker.guests, artifact)
    return ProgramViews(artifact.source, views, artifact.sites)


@handles(SendSignal)
async def signal(local: Local, request: SendSignal, id: str) -> None:
    message = signal_message(local.worker, request.name, request.payload, request.id)
    await ask(local.worker, run_key(id), message)


@handles(requests.Ask)
async def ask_program(local: Local, request: requests.Ask, id: str) -> Outcome:
    message = signal_message(local.worker, request.name, request.payload, request.id)
    reply = await ask(local.worker, run_key(id), replace(message, request=True))
    return Outcome(True, values.decode(reply))


@handles(requests.ListApprovals)
async def list_approvals(local: Local, request: requests.ListApprovals, id: str) -> list[Wait]:
    loaded = replay.load(id, await logs.whole(local.worker.store, run_key(id)))
    return summary.approvals(loaded[0]) if loaded else []


@handles(requests.Approve)
@handles(requests.Reject)
async def decide(local: Local, request: requests.Decide, id: str) -> requests.Decided:
    by = checked_text(_user() if request.by is None else request.by, "who decides", 200)
    note = checked_text(request.note, "a note", _NOTE_CHARS) if request.note else ""
    approval = ""
    if request.approval is not None:
        approval = checked_text(request.approval, "an approval's id", 200)
    message = messages.Answer(isinstance(request, requests.Approve), by, note, approval)
    return requests.Decided(values.decode(await ask(local.worker, run_key(id), message)), by)


@handles(requests.Cancel)
async def cancel(local: Local, request: requests.Cancel, id: str) -> None:
    if request.dry_run:
        await head_of(local.worker, id)
    else:
        await ask(local.worker, run_key(id), messages.CancelRun(request.force))


@handles(requests.Retry)
async def retry(local: Local, request: requests.Retry, id: str) -> None:
    seen_at = None if request.updated_at is None else checked(request.updated_at, float)
    await ask(local.worker, run_key(id), messages.RetryRun(request.dry_run, seen_at))


@handles(requests.Replay)
async def try_replay(local: Local, request: requests.Replay, id: str) -> requests.ReplayReport:
    worker = local.worker
    log = await logs.whole(worker.store, run_key(id))
    loaded = replay.load(id, log)
    if loaded is None:
        raise NotFound(f"there is no run {id}")
    state = loaded[0]
    if state.transient or not state.source:
        raise Refused(f"run {id} is not recovered by replay")
    if request.program is None:
        artifact = await worker.artifacts.get(state.source)
    else:
        artifact = await local.programs.sound(worker, request.program)
    outcome = await in_trial_guest(worker, artifact, partial(repair.plan_upgrade, state, log))
    if not isinstance(outcome, Failure):
        return requests.ReplayReport(id, True, None)
    error = ErrorInfo.of(replay.explained(outcome, state, artifact.versions))
    return requests.ReplayReport(id, False, error)


@handles(requests.Upgrade)
async def upgrade(local: Local, request: requests.Upgrade, id: str) -> None:
    worker, programs = local.worker, local.programs
    program = programs.named(request.program)
    artifact, policies = await programs.bound(worker, program)
    await programs.admitted(worker, artifact, "durable", ())
    await worker.artifacts.keep(artifact)
    await local.deployer.provide_for(artifact, program)
    interface = await worker.interfaces.keep(artifact.manifest)
    await ask(worker, run_key(id), messages.Upgrade(artifact.hash, policies, interface))


def signal_message(worker: Worker, name: str, payload: Any, id: str | None) -> messages.Signal:
    text = values.encode(payload, "payload", worker.limits, check_dataclasses=True)
    return messages.Signal(
        checked_text(name, "a signal's name", 200),
        text,
        "" if id is None else checked_text(id, "an id", 200),
    )


async def _artifact_of(worker: Worker, id: str) -> Artifact | None:
    hash = (await head_of(worker, id)).source
    return await worker.artifacts.get(hash) if hash else None


def _without_seed(entry: Entry) -> Entry:
    """Whoever has the seed can predict the run's `ctx.uuid` and `ctx.random`."""
    if {Started, Forked}.isdisjoint(map(type, entry.records)):
        return entry
    records = [replace(r, seed="") if isinstance(r, Started | Forked) else r for r in entry.records]
    return replace(entry, records=records)


async def in_trial_guest(
    worker: Worker, artifact: Artifact, trial: Callable[[replay.Guest], Awaitable[T]]
) -> T:
    """Carry out a replay that belongs to no run's turn, again if its guest is evicted."""
    # The source may be anyone's, so it shares a process with no other run.
    session = worker.guests.open(artifact, isolated=True)

    async def guest(feed: Feed) -> Reaction | Failure:
        try:
            return await session.send(feed)
        except Exhausted as exhausted:
            return exhausted.failure

    try:
        while True:
            try:
                return await trial(guest)
            except Evicted:
                if worker.stopping:
                    raise Refused("the runtime is closed") from None
    finally:
        session.close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise Refused("this account has no name, so say who decides with `by`") from None
