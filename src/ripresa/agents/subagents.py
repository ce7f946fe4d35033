"""Roles and workflows as tools of a role. `core/run/delegation.py` shows how a call is taken."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from ripresa.agents import tools
from ripresa.agents.resources import Resources
from ripresa.agents.tools import StepRequest, Tool
from ripresa.guests.python.conversion import Misfit
from ripresa.guests.python.params import annotation_of, schema_of
from ripresa.protocol import values
from ripresa.worker.handlers.base import CapabilityError, Services

_PROMPT = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "The task, and all that it needs."}},
    "required": ["prompt"],
    "additionalProperties": False,
}


def tool(resources: Resources, services: Services, name: str, taken: Iterable[str]) -> Tool | None:
    """The role or the workflow of this name as a tool, if the app has one."""
    if name in resources.roles and name in resources.workflows:
        raise _invalid(name, "both a role and a workflow have that name")
    if name in resources.roles:
        return _role_tool(resources, services, name, tools.tool_name(name, taken))
    if name in resources.workflows:
        return _workflow_tool(resources.workflows[name], name, tools.tool_name(name, taken))
    return None


def _role_tool(resources: Resources, services: Services, name: str, called: str) -> Tool:
    role = resources.roles[name]
    if not (role.converses or role.command):
        raise _invalid(name, "that role has no `model`, `agent` or `command` to take a prompt")
    if cycle := _cycle(resources, services, (name,), set()):
        raise _invalid(name, f"roles are each other's tools in a cycle: {' → '.join(cycle)}")

    async def use(arguments: str) -> StepRequest:
        task = {"role": name, **tools.validated(arguments, _PROMPT)}
        return StepRequest("agent", task, field="output")

    about = role.description or f"Give a task to the agent {name}, and get its answer."
    return Tool(called, f"{about} It sees nothing of this conversation.", lambda: _PROMPT, use)


def _cycle(
    resources: Resources, services: Services, path: tuple[str, ...], sound: set[str]
) -> tuple[str, ...]:
    """A cycle that the last role of `path` leads to. Those in `sound` are known to lead to none."""
    for name in resources.roles[path[-1]].tools:
        if name in sound or name not in resources.roles or services.has_capability(name):
            continue
        if name in path:
            return (*path[path.index(name) :], name)
        if found := _cycle(resources, services, (*path, name), sound):
            return found
    sound.add(path[-1])
    return ()


def _workflow_tool(function: Callable[..., Any], name: str, called: str) -> Tool:
    try:
        schema = _params_schema(function)
    except Misfit as error:
        raise _invalid(name, f"its params have no schema: {error}") from None

    async def use(arguments: str) -> StepRequest:
        # The start of the child checks typed params, with the model's own validators.
        return StepRequest("spawn", {"workflow": name, "params": values.decode(arguments)})

    return Tool(called, inspect.getdoc(function) or "", lambda: schema, use)


@cache
def _params_schema(function: Callable[..., Any]) -> dict[str, Any]:
    params = list(inspect.signature(function).parameters.values())[1:]
    if not params or params[0].annotation is inspect.Parameter.empty:
        return {"type": "object"}
    return _as_object(schema_of(annotation_of(function)))


def _as_object(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Providers want the fields at the top, where a recursive or an optional model has none."""
    top, definitions = dict(schema), schema.get("$defs", {})
    choices = [each for each in top.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1:
        del top["anyOf"]
        top |= choices[0]
    if reference := top.pop("$ref", None):
        top |= definitions[reference.rpartition("/")[2]]
    if top.setdefault("type", "object") != "object":
        raise Misfit("a tool takes an object")
    return top


def _invalid(name: str, problem: str) -> CapabilityError:
    return CapabilityError(f"{name!r} cannot be a tool: {problem}", type="InvalidTool")
