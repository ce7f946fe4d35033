"""What the roles of a program can reach."""

from msgspec import Struct

from ripresa.app import App
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.policy import Policy, needs_approval, refusal
from ripresa.runtime.diagnosis import roles_of


class Reach(Struct, frozen=True, kw_only=True):
    model: str | None
    command: list[str] | None
    tools: list[str]
    knowledge: list[str]
    denied: list[str]  # of those two, by policy
    need_approval: list[str]
    paths: list[str] | None  # that it may write; None for any
    deny_paths: list[str]
    readable: list[str]
    env: list[str]
    network: bool


def reach_of(manifest: Manifest, app: App, *policies: Policy) -> dict[str, Reach]:
    return {
        name: Reach(
            model=role.model,
            command=role.command,
            tools=role.tools,
            knowledge=role.knowledge,
            denied=[
                *(tool for tool in role.tools if refusal(policies, "capabilities", tool)),
                *(source for source in role.knowledge if refusal(policies, "knowledge", source)),
            ],
            need_approval=[tool for tool in role.tools if needs_approval(policies, tool)],
            paths=role.paths,
            deny_paths=[path for policy in policies for path in policy.deny_paths],
            readable=role.readable,
            env=role.env,
            network=role.network,
        )
        for name, role in roles_of(manifest, app, policies).items()
    }
