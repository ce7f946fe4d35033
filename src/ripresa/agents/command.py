"""Carrying out a task with a role's `command`: an existing agent program, run in the sandbox."""

import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from ripresa.agents.overlay import Edits, edits_of
from ripresa.agents.resources import Resources
from ripresa.protocol.durations import seconds
from ripresa.protocol.operations import Agent
from ripresa.repos import commands
from ripresa.repos.checkouts import checkout, harvest
from ripresa.repos.errors import PathRefused
from ripresa.repos.guard import Guard
from ripresa.repos.mirror import Changes, Mirror
from ripresa.repos.sandbox import Sandbox
from ripresa.repos.scratch import scratch
from ripresa.repos.settings import secrets_in
from ripresa.worker.handlers.base import CapabilityError, Services, StepContext

_OUTPUT_BYTES = 1 << 20
_ERROR_CHARS = 4000


@dataclass(frozen=True)
class Workspace:
    """The commit that a command works on, and the guard of what it may change."""

    mirror: Mirror
    commit: str
    guard: Guard


class Command:
    def __init__(self, resources: Resources, services: Services, task: Agent) -> None:
        self._name = task.role
        self._cache, self._limits = resources.repos.cache, services.limits
        self._role = role = resources.role(task.role)
        if missing := [name for name in role.env if name not in os.environ]:
            raise self._failure(f"needs the variable {missing[0]}, which is not set")
        sandbox = Sandbox.of(
            resources.repos,
            task.repo,
            services,
            env=role.env,
            network=role.network,
            readable=role.readable,
            bounds=role,
        )
        setting = f"sandbox = false in [roles.{task.role}]"
        self._sandbox = replace(sandbox, enabled=sandbox.enabled and role.sandbox, setting=setting)

    def work(
        self, prompt: str, workspace: Workspace | None, step: StepContext
    ) -> tuple[str, Edits]:
        """Run it in a checkout, or else in an empty folder, and return its output and edits."""
        if workspace is None:
            with scratch(self._cache) as folder:
                return self.run(prompt, folder, step.cancellation), {}
        mirror, commit = workspace.mirror, workspace.commit
        with checkout(mirror, commit) as folder:
            output = self.run(prompt, folder, step.cancellation)
            changes = harvest(mirror, commit, folder)
        # Refuse forbidden paths before their content reaches the store. Publishing checks them
        # again, along with their file modes.
        for path in changes:
            workspace.guard.check(path)
        self.refuse_leaks(changes, mirror, commit)
        return output, edits_of(changes, self._limits)

    def run(self, prompt: str, folder: Path, cancellation: threading.Event) -> str:
        """Run it and return its output. The prompt goes to stdin, so it cannot act as an option."""
        role = self._role
        assert role.command is not None
        outcome = commands.run(
            role.command,
            folder,
            self._sandbox,
            timeout=seconds(role.timeout),
            cancellation=cancellation,
            stdin="\n\n".join(filter(None, (role.instructions, prompt))).encode(),
            split=True,
            max_bytes=_OUTPUT_BYTES,
        )
        output, errors = outcome.output, outcome.errors
        if (code := outcome.exit_code) == 0:
            return output
        how = f"exited with {code}" if code else f"passed its timeout of {role.timeout}"
        last_line = (errors.strip() or output.strip()).rpartition("\n")[2][-300:]
        data = {
            "exit_code": code,
            "output": output[-_ERROR_CHARS:],
            "errors": errors[-_ERROR_CHARS:],
        }
        raise self._failure(f"{how}: {last_line}" if last_line else how, data)

    def refuse_leaks(self, changes: Changes, mirror: Mirror, commit: str) -> None:
        """Refuse changes that add a secret: agent programs leave logs and settings with keys."""
        for name, value in secrets_in(self._role.env).items():
            secret = os.fsencode(value)
            holders = [path for path, file in changes.items() if file and secret in file.data]
            if holders and not mirror.search(commit, value, limit=1):
                message = f"{holders[0]!r} holds the value of {name}, so nothing is committed"
                raise PathRefused(message, files=holders)

    def _failure(self, problem: str, data: object = None) -> CapabilityError:
        message = f"role {self._name}: its command {problem}"
        return CapabilityError(message, type="CommandFailed", data=data)
