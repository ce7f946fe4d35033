"""What an agent's programs may use."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ripresa.app import App
from ripresa.app.descriptions import describe_capability, describe_entity, describe_workflow
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.policy import Policy, Subject, budget_of, matches, needs_approval, refusal
from ripresa.util.spelling import closest


class Offer(NamedTuple):
    """What is exposed and was asked for. The lists are as `app.descriptions` gives them."""

    capabilities: list[dict[str, Any]]
    entities: list[dict[str, Any]]
    workflows: list[dict[str, Any]]
    others: dict[str, Any]
    is_narrowed: bool


class Exposure:
    def __init__(self, app: App, policies: Sequence[Policy]) -> None:
        self._app = app
        self._policies = policies

    def offer(self, match: str, workflows: Iterable[str]) -> Offer:
        app, terms = self._app, match.replace(",", " ").lower().split()
        wanted = [term if "*" in term else f"*{term}*" for term in terms] or ["*"]

        def exposed(subject: Subject, names: Iterable[str]) -> list[str]:
            return [name for name in self.exposed(subject, names) if matches(name.lower(), wanted)]

        capabilities = [self._capability(n) for n in exposed("capabilities", app.capabilities)]
        entities = [describe_entity(app, name) for name in exposed("entities", app.entities)]
        children = [describe_workflow(app, name) for name in exposed("workflows", workflows)]
        named = {
            "packages": exposed("packages", app.packages),
            "roles": exposed("roles", app.roles),
            "repos": exposed("repos", app.repos),
            "knowledge": exposed("knowledge", app.knowledge_sources),
        }
        rules = {
            "denied_operations": [op for op in OPERATIONS if not self.exposed("operations", [op])],
            "budget": budget_of(self._policies),
        }
        others: dict[str, Any] = {name: each for name, each in (named | rules).items() if each}
        if not terms:
            signals = {name for each in self._policies for name in each.allow.get("signals", ())}
            others["signals"] = self.exposed("signals", signals)
            if not (capabilities or entities):
                others["note"] = "none is exposed; the operator lists them in [server.expose]"
        elif not (capabilities or entities or children or any(named.values())):
            advice = self.advice(terms[0], "leave `match` out to see every name")
            others["note"] = f"no name matches; {advice}"
        return Offer(capabilities, entities, children, others, bool(terms))

    def exposed(self, subject: Subject, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if not refusal(self._policies, subject, name))

    def has_prefix(self, prefix: str) -> bool:
        """Whether an exposed capability has this name, or one that starts with it and a dot."""
        names = self.exposed("capabilities", self._app.capabilities)
        return any(name.partition(".")[0] == prefix for name in names)

    def advice(self, name: str, otherwise: str) -> str:
        """Suggest the exposed thing that may have been meant by this name."""
        if self.exposed("workflows", self._app.workflows.keys() & {name}):
            return f'that is a workflow: write ctx.spawn("{name}", params), in a durable run'
        capabilities = self.exposed("capabilities", self._app.capabilities)
        close = closest(name, (*capabilities, *self.exposed("entities", self._app.entities)))
        return f"did you mean `{close}`? Otherwise {otherwise}" if close else otherwise

    def _capability(self, name: str) -> dict[str, Any]:
        found = describe_capability(self._app, name)
        return found | ({"needs_approval": True} if needs_approval(self._policies, name) else {})
