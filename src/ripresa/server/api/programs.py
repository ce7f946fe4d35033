"""Routes that check and publish programs, and schedule workflows."""

from ripresa.core.checkpoint.workflow import Publication, Version, beyond
from ripresa.protocol.artifact import Artifact, Manifest, Source
from ripresa.protocol.errors import NotFound
from ripresa.runtime.role_access import reach_of
from ripresa.runtime.schedules import ScheduleInfo
from ripresa.server import access, models
from ripresa.server.routing import Call, Routes
from ripresa.server.submissions import name_of, policies_of, program_of, require_own_name

routes = Routes()


@routes.post("/v1/check", "read")
async def check(call: Call, body: models.CheckProgram) -> models.Checked:
    """Every problem that a program would have if this token ran it, and what it may touch."""
    runtime, program = call.runtime, program_of(call, body.program)
    policies = policies_of(call, body.policy, submitted=isinstance(program, Source))
    artifact = await runtime.compile(program)
    return models.Checked(
        artifact.source,
        artifact.hash,
        artifact.manifest,
        await runtime.check(artifact, profile=body.profile, policy=policies),
        reach_of(artifact.manifest, runtime.app, *runtime.policies, *policies),
        await call.service.views(artifact) if body.views else None,
    )


@routes.post("/v1/workflows", "publish")
async def publish(call: Call, body: models.PublishProgram) -> Publication:
    """Make a program the latest version of a workflow, bound by what is exposed now.

    Without the scope `admin`, the name must be new or this token's own.
    """
    program = program_of(call, body.program)
    name = name_of(program) if body.name is None else body.name
    access.require_allowed(call.token, "workflows", name)
    await require_own_name(call, name)
    return await call.runtime.publish(
        program,
        name,
        policy=policies_of(call, body.policy, submitted=True),
        publisher=access.owner(call.token),
    )


@routes.get("/v1/workflows", "read")
async def list_workflows(call: Call) -> list[Version]:
    """The latest version of every workflow."""
    return await call.runtime.workflows()


@routes.get("/v1/workflows/{name}", "read")
async def list_versions(call: Call, name: str) -> list[models.VersionChange]:
    """A workflow's versions, oldest first, each with what its manifest gained and lost."""
    versions = await call.runtime.workflows(name)
    if not versions:
        raise NotFound(f"no workflow {name!r:.80} is published")
    earlier = [Manifest(), *(each.manifest for each in versions)]
    return [
        models.VersionChange(each, beyond(each.manifest, before), beyond(before, each.manifest))
        for each, before in zip(versions, earlier, strict=False)
    ]


@routes.get("/v1/workflows/{name}/program", "read")
async def workflow_program(call: Call, name: str) -> models.ProgramViews:
    """The source of "name" or "name@2", with its views and call sites."""
    return await views_of(call, await call.runtime.compile(name))


@routes.get("/v1/schedules", "read")
async def list_schedules(call: Call) -> list[ScheduleInfo]:
    """Every schedule."""
    return await call.runtime.schedules()


@routes.add("PUT", "/v1/schedules/{name}", "admin")
async def set_schedule(call: Call, name: str, body: models.SetSchedule) -> ScheduleInfo:
    """Run a published workflow at each tick of a cron line. The same name again replaces it."""
    access.require_no_policy(call.token, "set a schedule")
    return await call.runtime.schedule(
        name,
        body.workflow,
        body.cron,
        params=body.params,
        timezone=body.timezone,
        missed=body.missed,
        overlap=body.overlap,
    )


@routes.add("DELETE", "/v1/schedules/{name}", "admin")
async def remove_schedule(call: Call, name: str) -> None:
    """Remove a schedule. Runs that it started go on."""
    await call.runtime.unschedule(name)


async def views_of(call: Call, artifact: Artifact) -> models.ProgramViews:
    return models.ProgramViews(artifact.source, await call.service.views(artifact), artifact.sites)
