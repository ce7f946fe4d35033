"""Carrying out a task with a role's `command`: an existing agent program, run in the sandbox."""

import os
import threading
from dataclasses import replace
from pathlib import Path

from ripresa.agents.resources import Resources
from ripresa.protocol.durations import seconds
from ripresa.protocol.operations import Agent
from ripresa.repos import commands
from ripresa.repos.errors import PathRefused
from ripresa.repos.mirror import Changes, Mirror
from ripresa.repos.sandbox import Sandbox
from ripresa.repos.settings import secrets_in
from ripresa.worker.handlers.base import CapabilityError, Services

_OUTPUT_BYTES = 1 << 20
_ERROR_CHARS = 4000


class Command:
    def __init__(self, resources: Resources, services: Services, task: Agent) -> None:
        self._name = task.role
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
        )
        setting = f"sandbox = false in [roles.{task.role}]"
        self._sandbox = replace(sandbox, enabled=sandbox.enabled and role.sandbox, setting=setting)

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
