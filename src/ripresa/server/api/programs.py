"""Routes that check and publish programs, and set schedules, within what the token may use."""

from msgspec.structs import replace

from ripresa.client.checking import Checked, CheckProgram
from ripresa.client.schedules import (
    BackfillSchedule,
    ResumeSchedule,
    ScheduleInfo,
    SetSchedule,
    TriggerSchedule,
)
from ripresa.client.workflows import PublishProgram
from ripresa.core.checkpoint.workflow import Publication
from ripresa.protocol.artifact import Source
from ripresa.server import access
from ripresa.server.routing import HttpCall, Routes
from ripresa.server.submissions import name_of, policies_for, program_of, require_own_name

routes = Routes()


@routes.serve(CheckProgram)
async def check(call: HttpCall, body: CheckProgram) -> Checked:
    program = program_of(call, body.program)
    policies = policies_for(call, body.policy, submitted=isinstance(program, Source))
    return await call.runtime.send(replace(body, program=program, policy=policies))


@routes.serve(PublishProgram)
async def publish(call: HttpCall, body: PublishProgram) -> Publication:
    program = program_of(call, body.program)
    name = name_of(program) if body.name is None else body.name
    access.require_allowed(call.token, "workflows", name)
    await require_own_name(call, name)
    request = replace(
        body,
        program=program,
        name=name,
        policy=policies_for(call, body.policy, submitted=True),
        publisher=access.owner(call.token),
    )
    return await call.runtime.send(request)


@routes.serve(SetSchedule)
async def set_schedule(call: HttpCall, name: str, body: SetSchedule) -> ScheduleInfo:
    access.require_no_policy(call.token, "set a schedule")
    return await call.runtime.send(body, name)


@routes.serve(ResumeSchedule)
async def resume_schedule(call: HttpCall, name: str, body: ResumeSchedule) -> ScheduleInfo:
    access.require_no_policy(call.token, "resume a schedule")
    return await call.runtime.send(body, name)


@routes.serve(TriggerSchedule)
async def trigger_schedule(call: HttpCall, name: str, body: TriggerSchedule) -> ScheduleInfo:
    access.require_no_policy(call.token, "trigger a schedule")
    return await call.runtime.send(body, name)


@routes.serve(BackfillSchedule)
async def backfill_schedule(call: HttpCall, name: str, body: BackfillSchedule) -> ScheduleInfo:
    access.require_no_policy(call.token, "backfill a schedule")
    return await call.runtime.send(body, name)
