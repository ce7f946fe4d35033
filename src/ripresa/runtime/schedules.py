"""The handlers of the requests about schedules, and the upkeep of those that the app declares."""

import asyncio
from contextlib import suppress
from hashlib import sha256

import msgspec

from ripresa.app.registry import DeclaredSchedule
from ripresa.client import schedules as requests
from ripresa.client.arguments import checked, some_of
from ripresa.client.schedules import ScheduleInfo
from ripresa.client.typed import typed_start
from ripresa.core.checkpoint.schedule import ScheduleState
from ripresa.protocol import values
from ripresa.protocol.errors import Refused, StoreError
from ripresa.protocol.instances import checked_name, key_of, name_of
from ripresa.protocol.messages import SetSchedule, SteerSchedule, Timetable, Visit
from ripresa.protocol.names import registered_name
from ripresa.protocol.run_options import DEFAULT_OPTIONS
from ripresa.runtime.asking import ask
from ripresa.runtime.listing import everything
from ripresa.runtime.local import Local, handles
from ripresa.runtime.starting import machine_named
from ripresa.worker import roster
from ripresa.worker.worker import Worker

_CHECK_SECONDS = 1.0


@handles(requests.SetSchedule)
async def set_schedule(local: Local, request: requests.SetSchedule, name: str) -> ScheduleInfo:
    worker, key = local.worker, _key(name)
    await _require_undeclared(local, name)
    timetable = await _timetable(local, worker, request)
    if not timetable.first_phase:
        artifact = await local.programs.runnable(worker, timetable.workflow, "durable")
        await local.deployer.provide_for(artifact, timetable.workflow)
    return _info(name, await ask(worker, key, SetSchedule(timetable, worker.entropy(16).hex())))


@handles(requests.RemoveSchedule)
async def remove(local: Local, request: requests.RemoveSchedule, name: str) -> None:
    await _require_undeclared(local, name)
    await ask(local.worker, _key(name), SetSchedule(None))


@handles(requests.ListSchedules)
async def list_schedules(local: Local, request: requests.ListSchedules) -> list[ScheduleInfo]:
    found = await everything(local.worker, "schedule")
    return [_info(name_of(each.key), each.head.summary) for each in found]


@handles(requests.PauseSchedule)
async def pause(local: Local, request: requests.PauseSchedule, name: str) -> ScheduleInfo:
    return await _steer(local, name, SteerSchedule("pause"))


@handles(requests.ResumeSchedule)
async def resume(local: Local, request: requests.ResumeSchedule, name: str) -> ScheduleInfo:
    return await _steer(local, name, SteerSchedule("resume"))


@handles(requests.TriggerSchedule)
async def trigger(local: Local, request: requests.TriggerSchedule, name: str) -> ScheduleInfo:
    info = await _steer(local, name, SteerSchedule("trigger"))
    # The start is in the run's inbox, and the caller may look for the run at once.
    await ask(local.worker, key_of("run", str(info.last_run)), Visit())
    return info


@handles(requests.BackfillSchedule)
async def backfill(local: Local, request: requests.BackfillSchedule, name: str) -> ScheduleInfo:
    return await _steer(local, name, SteerSchedule("backfill", request.since, request.until))


class Declarations:
    """Keeps the store's schedules as the app of one serving worker declares them.

    A worker that starts has its way. If the last worker with that declaration goes, as when an old
    one came up amid a deploy, any other puts its own back.
    """

    def __init__(self, local: Local, worker: Worker) -> None:
        self._local = local
        self._worker = worker
        self._requests = {
            name: _request(each, worker) for name, each in local.app.schedules.items()
        }
        self.digests = {
            name: sha256(msgspec.json.encode(each, order="sorted")).hexdigest()[:32]
            for name, each in self._requests.items()
        }

    async def set_all(self) -> None:
        for name in self._requests:
            await self._set(name)

    async def keep_up(self) -> None:
        worker = self._worker
        while self._requests and not worker.stopping:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(StoreError, Refused):  # The poller already logs a failing store.
                found = await worker.store.get(list(map(_key, self.digests)), worker.clock())
                stored = {name_of(each.key): _state(each.head.summary).declared for each in found}
                if stored != self.digests:
                    live = await roster.serving_workers(worker.store, worker.clock())
                    for name in self.digests:
                        if all(each.schedules.get(name, "") != stored.get(name) for each in live):
                            await self._set(name)

    async def _set(self, name: str) -> None:
        worker = self._worker
        try:
            timetable = await _timetable(self._local, worker, self._requests[name])
        except Refused as error:
            raise Refused(f"the app's schedule {name}: {error}") from None
        message = SetSchedule(timetable, worker.entropy(16).hex(), self.digests[name])
        await ask(worker, _key(name), message)


def _request(declared: DeclaredSchedule, worker: Worker) -> requests.SetSchedule:
    target, params, _ = typed_start(declared.workflow, declared.params, worker.limits)
    workflow = registered_name(target, "workflow") if callable(target) else target
    plain = values.decode(values.encode(params, "params", worker.limits, check_dataclasses=True))
    rules = declared.rules
    return requests.SetSchedule(
        workflow, rules.cron, plain, rules.timezone, rules.missed, rules.overlap
    )


async def _timetable(local: Local, worker: Worker, request: requests.SetSchedule) -> Timetable:
    some_of(request.missed, ("once", "skip"), "rule for missed ticks")
    some_of(request.overlap, ("skip", "allow"), "rule for overlapping ticks")
    params = {} if request.params is None else request.params
    text = values.encode(params, "params", worker.limits, check_dataclasses=True)
    workflow = checked_name(request.workflow, "workflow name")
    timetable = Timetable(
        workflow, request.cron, request.timezone, text, request.missed, request.overlap
    )
    if machine := machine_named(local, workflow, text, DEFAULT_OPTIONS):
        timetable = machine.schedule(timetable)
    else:
        artifact, _ = await local.programs.bound(worker, workflow)
        await local.params.check(worker.guests, artifact, text, isolated=True)
    return checked(timetable, Timetable)


async def _require_undeclared(local: Local, name: str) -> None:
    live = await roster.serving_workers(local.worker.store, local.worker.clock())
    if name in local.app.schedules or any(name in each.schedules for each in live):
        raise Refused(f"the app declares the schedule {name}; change it there, or pause it")


async def _steer(local: Local, name: str, message: SteerSchedule) -> ScheduleInfo:
    return _info(name, await ask(local.worker, _key(name), message))


def _key(name: str) -> str:
    return key_of("schedule", checked_name(name, "schedule name"))


def _state(text: values.Json) -> ScheduleState:
    return msgspec.json.decode(text, type=ScheduleState)


def _info(name: str, text: values.Json) -> ScheduleInfo:
    state = _state(text)
    timetable = state.timetable
    return ScheduleInfo(
        name,
        timetable.workflow,
        timetable.cron,
        timetable.timezone,
        values.decode(timetable.params),
        timetable.missed,
        timetable.overlap,
        state.next_at,
        state.last_run,
        state.skipped,
        state.error,
        state.paused,
        bool(state.declared),
        state.backfill[2] if state.backfill else 0,
    )
