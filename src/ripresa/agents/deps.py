"""The dependencies that a user's agent is given for one task."""

import asyncio
import inspect
import json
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
    """The dependencies that the role gives. Those of the program alone are `ProgramDeps`."""
    # An object that happens to be callable, as many clients are, is not taken for a function.
    if inspect.isroutine(role.deps) or isinstance(role.deps, partial):
        if inspect.iscoroutinefunction(role.deps):
            return await role.deps(task)
        made = await asyncio.to_thread(role.deps, task)
        return await made if inspect.isawaitable(made) else made
    if task.deps is None:
        return role.deps
    raise InvalidArguments(
        "ctx.agent: the role has its own `deps`; to combine them with the program's,"
        " make the role's a function of the task"
    )


class ProgramDeps:
    """Dependencies that are made from the program's JSON, so that their changes can be stored.

    Of an object only the fields that have changed are stored, since a default may be a secret.
    """

    def __init__(self, given: Any, kind: Any, stored_changes: str | None) -> None:
        from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

        self._given = given
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.value = self._adapter.validate_json(values.encode(given))
            self._has_fields = isinstance(given, dict) and not isinstance(self.value, dict)
            self._first = self._latest = self._as_json()
            if stored_changes is not None:
                self.value = self._with(json.loads(stored_changes))
                self._latest = self._as_json()
        except PydanticSchemaGenerationError:
            problem = "cannot be made from JSON; give the role a `deps` function"
            raise InvalidArguments(f"ctx.agent: the agent's deps_type {problem}") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("deps", *first["loc"])))
            raise InvalidArguments(f"ctx.agent: {place}: {first['msg']}") from None

    def changes(self) -> Any:
        """All the changes as JSON, or None if there is no new one, or JSON cannot hold them."""
        now = self._as_json()
        if now is None or now == self._latest:
            return None
        self._latest = changes = now
        if self._has_fields and isinstance(now, dict) and isinstance(self._first, dict):
            changes = {name: it for name, it in now.items() if it != self._first.get(name)}
        try:
            self._with(changes)
        except ValueError:
            return None
        return changes

    def _with(self, changes: Any) -> Any:
        whole = self._given | changes if self._has_fields and isinstance(changes, dict) else changes
        return self._adapter.validate_json(json.dumps(whole))

    def _as_json(self) -> Any:
        try:
            return self._adapter.dump_python(
                self.value, mode="json", by_alias=True, round_trip=True, warnings=False
            )
        except ValueError:
            return None
