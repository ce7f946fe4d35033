"""What an agent's programs may use, and how to write one."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from ripresa.app import App
from ripresa.app.descriptions import describe_capability, describe_entity
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.policy import Policy, Subject, budget_of, matches, needs_approval, refusal

_DETAIL_CHARS = 40_000
_TOO_MANY = "there are too many schemas to list; ask for some with `match`"

GUIDE = """\
A program is one Python or JavaScript file that defines run(ctx), and returns JSON. It has no files
or network: it reaches the world only through ctx. Python has the pure standard library, and the
`packages` that are listed here, if any.

    def run(ctx):
        orders = ctx.map(ctx.params["ids"], lambda id: ctx.call("orders.get", {"id": id}), limit=8)
        return sum(order["cents"] for order in orders)

    function run(ctx) {
      const orders = ctx.map(ctx.params.ids, (id) => ctx.call("orders.get", { id }), { limit: 8 });
      return orders.reduce((sum, order) => sum + order.cents, 0);
    }

Operations have the same names in both languages. Options are keywords in Python, and a last object
in JavaScript. They block; if run is async, await them. A duration is seconds, or text like "90s".

    ctx.call(name, args, {retry: {attempts, backoff}, timeout})   write the name as a literal
    ctx.call_entity(name, key, operation, args)                   any key exists already
    ctx.map(items, fn, {limit, settle}), ctx.parallel(fns), ctx.race(fns)
    ctx.sleep(duration), ctx.now(), ctx.uuid(), ctx.random(), ctx.log(text)

A capability's arguments go in `args`, and are checked strictly: "5" is not an integer. What it
returns is plain JSON, so in Python order["id"], not order.id. A step that fails raises StepError,
with type, message and data. That ends the run unless it is caught, or `settle` puts the error in
the place of that branch's result. An error is not JSON, so return its message.

    from ripresa.program import Rejected, StepError
    failed = [each.message for each in results if isinstance(each, StepError)]

    const failed = results.filter((each) => each instanceof Error).map((each) => each.message);

A transient run, the default, is for work of a few minutes. With the profile "durable", a run
survives crashes by running again from the top with its recorded results, so it takes time and
randomness from ctx. Only it can use these, or call a capability that needs approval:

    ctx.wait_signal(name, {timeout})    gives what the tool `signal` sends; see `signals` for names
    ctx.wait_approval({reason})         only a person can answer; a rejection raises Rejected
    ctx.spawn(workflow, params)         gives a workflow's result; see `workflow_params`
    ctx.lock([[name, key]], fn)         holds entities while fn runs
"""
# The guide goes on with these, where such a name is exposed.
_MORE_GUIDE = {
    "roles": """
    ctx.agent({role, prompt})           gives {output}; with repo and branch, commits its edits
""",
    "repos": """
    ctx.agent({repo, branch, file, content})   commits one file; gives {sha, changed}
    ctx.check({repo, branch})                  gives {passed, sha, checks}
    ctx.review({repo, branch, role})           gives {approved, sha, findings}; role is optional
    ctx.integrate({repo, branch})              durable only; lands it on the base, and gives {sha}
""",
    "knowledge": """
    ctx.knowledge({source, query, limit})      searches one of the sources under `knowledge`
""",
}


class Exposure:
    def __init__(self, app: App, policies: Sequence[Policy]) -> None:
        self._app = app
        self._policies = policies

    def describe(self, pattern: str, workflows: Iterable[str]) -> dict[str, Any]:
        app, wanted = self._app, pattern if "*" in pattern else f"*{pattern}*"

        def exposed(subject: Subject, names: Iterable[str]) -> list[str]:
            return [name for name in self.exposed(subject, names) if matches(name, [wanted])]

        capabilities = exposed("capabilities", app.capabilities)
        entities = exposed("entities", app.entities)
        found: dict[str, Any] = {
            "capabilities": [self._capability(name) for name in capabilities],
            "entities": [describe_entity(app, name) for name in entities],
        }
        if len(capabilities + entities) > 1 and len(msgspec.json.encode(found)) > _DETAIL_CHARS:
            found = {"capabilities": capabilities, "entities": entities, "note": _TOO_MANY}
        elif not (capabilities or entities or pattern):
            found["note"] = "none is exposed; the operator lists them in [server.expose]"
        others = {
            "workflows": exposed("workflows", workflows),
            "packages": exposed("packages", app.packages),
            "roles": exposed("roles", app.roles),
            "repos": exposed("repos", app.repos),
            "knowledge": exposed("knowledge", app.knowledge_sources),
            "denied_operations": [op for op in OPERATIONS if not self.exposed("operations", [op])],
            "budget": budget_of(self._policies),
        }
        signals = {name for each in self._policies for name in each.allow.get("signals", ())}
        text = GUIDE + "".join(more for subject, more in _MORE_GUIDE.items() if others[subject])
        guide = {} if pattern else {"guide": text, "signals": self.exposed("signals", signals)}
        return guide | found | {name: each for name, each in others.items() if each}

    def workflow_params(self, schemas: dict[str, Any]) -> dict[str, Any]:
        if len(schemas) > 1 and len(msgspec.json.encode(schemas)) > _DETAIL_CHARS:
            return {"note": _TOO_MANY}
        return {"workflow_params": schemas} if schemas else {}

    def exposed(self, subject: Subject, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if not refusal(self._policies, subject, name))

    def names(self) -> tuple[str, ...]:
        """The names of the capabilities and entities that are exposed."""
        capabilities = self.exposed("capabilities", self._app.capabilities)
        return (*capabilities, *self.exposed("entities", self._app.entities))

    def _capability(self, name: str) -> dict[str, Any]:
        found = describe_capability(self._app, name)
        return found | ({"needs_approval": True} if needs_approval(self._policies, name) else {})
