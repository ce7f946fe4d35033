"""`ctx.check`: running a repo's configured check commands on one commit."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ripresa.protocol.durations import seconds
from ripresa.repos import commands
from ripresa.repos.checkouts import checkout
from ripresa.repos.errors import NoChecks
from ripresa.repos.repository import Repository
from ripresa.repos.sandbox import Sandbox
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import Services, StepContext


@dataclass(frozen=True)
class Where:
    repo: str
    branch: str


def check(repos: Repos, services: Services, request: Where, step: StepContext) -> dict[str, Any]:
    repository = Repository(repos, request.repo)
    _, sha = repository.tips(request.branch)
    checks = run_checks(repository, services, sha, step)
    return {"passed": all(each["passed"] for each in checks), "sha": sha, "checks": checks}


def configured_checks(repository: Repository) -> list[str]:
    if repository.settings.checks is None:
        raise NoChecks(
            f"the repo {repository.name} has no `checks` setting; list its commands in"
            f" [repos.{repository.name}], or set checks = [] to go without"
        )
    return repository.settings.checks


def run_checks(
    repository: Repository, services: Services, commit: str, step: StepContext
) -> list[dict[str, Any]]:
    return run_checks_until(step.cancellation, repository, services, commit)


def run_checks_until(
    cancellation: threading.Event,
    repository: Repository,
    services: Services,
    commit: str,
    deny_read: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Run every check in order, in one checkout.

    It goes on after a failure, so that whoever repairs the branch learns of them all.
    """
    settings = repository.settings
    lines = configured_checks(repository)
    sandbox = Sandbox.of(
        repository.repos, repository.name, services, env=settings.env, network=settings.network
    )
    results = []
    with checkout(repository.mirror, commit, base=settings.base, deny_read=deny_read) as folder:
        for line in lines:
            outcome = commands.run(
                ["/bin/sh", "-c", line],
                folder,
                sandbox,
                timeout=seconds(settings.check_timeout),
                cancellation=cancellation,
            )
            results.append(
                {
                    "command": sandbox.redact(line),
                    "passed": outcome.exit_code == 0,
                    "exit_code": outcome.exit_code,
                    "timed_out": outcome.exit_code is None,
                    "output": outcome.output,
                }
            )
    return results
