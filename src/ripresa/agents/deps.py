"""The dependencies that a user's agent is given for one task."""

import asyncio
import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

from ripresa.agents.settings import Role
from ripresa.protocol import values
from ripresa.worker.handlers.shapes import InvalidArguments


@dataclass(frozen=True)
class AgentTask:
    """Given to a role's `deps` function."""

    run_id: str  # of the run that called `ctx.agent` or `ctx.review`
    idempotency_key: str  # the same whenever this task is resumed, and for no other task
    labels: dict[str, str]
    deps: Any  # the JSON that the program gave as `deps`, or None


async def deps_for(role: Role, task: AgentTask) -> Any:
    # An object that happens to be callable, as many clients are, is not taken for a function.
    if inspect.isroutine(role.deps) or isinstance(role.deps, partial):
        if inspect.iscoroutinefunction(role.deps):
            return await role.deps(task)
        made = await asyncio.to_thread(role.deps, task)
        return await made if inspect.isawaitable(made) else made
    if task.deps is None:
        return role.deps
    if role.deps is not None:
        raise InvalidArguments(
            "ctx.agent: the role has its own `deps`; to combine them with the program's,"
            " make the role's a function of the task"
        )
    return _converted(task.deps, role.agent.deps_type)


def _converted(given: Any, kind: Any) -> Any:
    from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_json(values.encode(given))
    except PydanticSchemaGenerationError:
        problem = "cannot be made from JSON; give the role a `deps` function"
        raise InvalidArguments(f"ctx.agent: the agent's deps_type {problem}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("deps", *first["loc"])))
        raise InvalidArguments(f"ctx.agent: {place}: {first['msg']}") from None
