"""What an agent should write instead, or do next.

The advice for a person may name a file, a setting or a command, and an agent has none of them.
"""

import re
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from ripresa.core.run.report import RunReport
from ripresa.protocol.artifact import Artifact, Diagnostic
from ripresa.protocol.places import at_name
from ripresa.server.access import ABSENCES, discreet
from ripresa.server.mcp.exposure import Exposure
from ripresa.util.spelling import closest

_QUOTED = re.compile(r"'([^']+)'")
_ADD_A_CAPABILITY = re.compile(r"do (this|that) in a capability, and [a-z ]+ ctx\.call")
_USE_WHAT_IS_EXPOSED = "use only what `discover` lists; only the operator can expose more"
_ONE_FILE = "write that code in this one file, or use a module or a ctx.call that `discover` lists"
_BE_DURABLE = 'give the tool the argument profile: "durable"'
_CALL_BY_NAME = 'a capability is called by its name, as in ctx.call("orders.get", {"id": 7})'


def unknown_workflows(artifact: Artifact, known: Collection[str]) -> Iterator[Diagnostic]:
    """Only an agent is refused for these, since an operator may publish a child later."""
    for name in artifact.manifest.sure()["workflows"]:
        if "*" not in name and name.partition("@")[0] not in known:
            close = closest(name, known)
            fix = f"did you mean {close!r}?" if close else "spawn one that is published"
            message = f"there is no workflow {name!r}"
            yield at_name(artifact, "workflows", name, "unknown-workflow", message, fix)


def for_diagnostics(
    artifact: Artifact, source: str, found: list[Diagnostic], exposure: Exposure
) -> list[Diagnostic]:
    """The diagnostics without what is not exposed, and with fixes that refer to these tools."""

    def fix(each: Diagnostic) -> str:
        name = quoted[1] if (quoted := _QUOTED.search(each.message)) else ""
        if source.lstrip().startswith("```"):
            return "send the code alone, without the Markdown fence"
        if each.code == "needs-durable":
            return _BE_DURABLE
        if each.code in ("import-not-found", "import-outside") or "sibling" in each.fix:
            return _ONE_FILE
        if each.code == "refused-import" and artifact.source.runs_as == "javascript":
            return _ONE_FILE  # An agent cannot install a package in `node_modules`.
        if each.code == "policy" and each.message.endswith("among the packages"):
            return _ONE_FILE
        if each.code == "unknown-operation" and exposure.has_prefix(name):
            return _CALL_BY_NAME
        if each.code in ("missing-argument", "wrong-argument"):
            return f"{each.fix}; `discover` with this name as `match` shows what it takes"
        if each.code in ("policy", *ABSENCES):
            return exposure.advice(name, _USE_WHAT_IS_EXPOSED)
        return _ADD_A_CAPABILITY.sub("use a ctx.call that `discover` lists", each.fix)

    return [replace(each, fix=fix(each)) for each in discreet(found, artifact.diagnostics)]


def for_failure(report: RunReport) -> str:
    return "; ".join(_about_failure(report))


def _about_failure(report: RunReport) -> Iterator[str]:
    info, params = report.info, report.history.params
    message = info.error.message if info.error else ""
    if "'dict' object has no attribute" in message:
        yield 'params and results are plain JSON, so write order["id"], not order.id'
    if "run it as durable" in message:
        yield _BE_DURABLE
    if message.startswith("no workflow "):
        yield "spawn only the workflows that `discover` lists"
    if isinstance(params, str) and params.lstrip().startswith(("{", "[")):
        yield "ctx.params was one string: give `params` as an object, not as JSON in a string"
    if info.step_count:
        yield "nothing that it did is undone, and a new run does those steps again"
