"""The handlers of the requests that check and publish programs."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from ripresa.app import App, workflow_name
from ripresa.client import workflows as requests
from ripresa.client.arguments import policies_of
from ripresa.client.checking import Checked, CheckProgram, ProgramViews, RoleAccess, WorkflowProgram
from ripresa.client.workflows import VersionChange
from ripresa.core.checkpoint.workflow import Publication, Version, beyond
from ripresa.protocol import messages
from ripresa.protocol.artifact import Diagnostic, Manifest
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import key_of
from ripresa.protocol.policy import Policy, joined, needs_approval, refusal
from ripresa.protocol.views import with_params
from ripresa.runtime.asking import ask
from ripresa.runtime.diagnosis import roles_of, section_of_tool
from ripresa.runtime.listing import everything
from ripresa.runtime.local import Local, handles
from ripresa.runtime.programs import default_name, published
from ripresa.worker import workflows
from ripresa.worker.handlers.machine import Phase


@handles(CheckProgram)
async def check(local: Local, request: CheckProgram) -> Checked:
    programs = local.programs
    artifact, own_policies = await programs.bound(local.opened(), request.program)
    policies = joined(policies_of(request.policy), own_policies)
    found = programs.diagnose(artifact, request.profile, policies)
    schema: dict[str, Any] | UnsetType = UNSET
    # To tell the schema is to load the program, which policy must allow.
    if not any(each.code in ("policy", "refused-import") for each in found):
        worker = local.opened()
        try:
            schema = await local.params.schema(worker.guests if worker else None, artifact)
        except Refused as error:
            fix = "declare a model, a dataclass, a TypedDict or one of JSON's own types"
            entry = artifact.source.entry
            found.append(Diagnostic("bad-params", str(error), entry, 1, 1, 1, fix, "warning"))
    return Checked(
        artifact.source,
        artifact.hash,
        artifact.manifest,
        found,
        _role_access(artifact.manifest, local.app, programs.policies + policies),
        with_params(await programs.views(artifact), schema) if request.views else None,
        None if schema is UNSET else schema,
    )


@handles(WorkflowProgram)
async def workflow_program(local: Local, request: WorkflowProgram, name: str) -> ProgramViews:
    artifact, _ = await published(local.worker, name)
    views = await local.params.views(local.worker.guests, artifact)
    return ProgramViews(artifact.source, views, artifact.sites)


@handles(requests.PublishProgram)
async def publish(local: Local, request: requests.PublishProgram) -> Publication:
    worker, programs, given = local.worker, local.programs, policies_of(request.policy)
    program = programs.named(request.program)
    artifact, own_policies = await programs.bound(worker, program)
    policies = joined(given, own_policies) if isinstance(program, str) else given
    await programs.admitted(worker, artifact, "durable", policies)
    name = workflow_name(default_name(artifact) if request.name is None else request.name)
    if await local.deployer.is_of_an_app(name):
        raise Refused(
            f"{name!r} is a workflow of the app, which needs no publishing;"
            " publish another program under another name"
        )
    if isinstance(local.app.handlers.get(name), Phase):
        raise Refused(f"{name!r} is the name of a machine; publish under another")
    await worker.artifacts.keep(artifact)
    await local.deployer.provide_for(artifact, program)
    interface = await worker.interfaces.keep(artifact.manifest)
    message = messages.Publish(
        artifact.hash, artifact.manifest, policies, request.publisher, interface
    )
    reply = await ask(worker, key_of("workflow", name), message)
    if not request.publisher:  # What a stranger publishes must not fill the operator's log.
        await local.unmatched.examine(worker, given)
    return msgspec.json.decode(reply, type=Publication)


@handles(requests.ListWorkflows)
async def list_workflows(local: Local, request: requests.ListWorkflows) -> list[Version]:
    found = await everything(local.worker, "workflow")
    return [msgspec.json.decode(each.head.summary, type=Version) for each in found]


@handles(requests.ListVersions)
async def list_versions(
    local: Local, request: requests.ListVersions, name: str
) -> list[VersionChange]:
    versions = await workflows.versions(local.worker.store, name)
    if not versions:
        raise NotFound(f"no workflow {name!r:.80} is published")
    earlier = [Manifest(), *(each.manifest for each in versions)]
    return [
        VersionChange(each, beyond(each.manifest, before), beyond(before, each.manifest))
        for each, before in zip(versions, earlier, strict=False)
    ]


def _role_access(
    manifest: Manifest, app: App, policies: tuple[Policy, ...]
) -> dict[str, RoleAccess]:
    return {
        name: RoleAccess(
            model=role.model if role.agent is None else "the host's agent, with its own tools",
            command=role.command,
            tools=role.tools,
            knowledge=role.knowledge,
            denied=[
                *(it for it in role.tools if refusal(policies, section_of_tool(app, it), it)),
                *(source for source in role.knowledge if refusal(policies, "knowledge", source)),
            ],
            need_approval=[
                tool
                for tool in role.tools
                if section_of_tool(app, tool) == "capabilities" and needs_approval(policies, tool)
            ],
            paths=role.paths,
            deny_paths=[path for policy in policies for path in policy.deny_paths],
            readable=role.readable,
            env=role.env,
            network=role.network or role.agent is not None,
            deny_read=role.deny_read,
        )
        for name, role in roles_of(manifest, app, policies).items()
    }
